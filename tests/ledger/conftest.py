import pytest

from tests.ledger.forgery import grow
from trial_ledger.keys import keygen


@pytest.fixture
def ledger(tmp_path):
    return grow(tmp_path / "trial.db", 20)


@pytest.fixture
def keys(tmp_path):
    return keygen(tmp_path / "key")
