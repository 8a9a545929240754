from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside data is not beside this checkout")
    return folder


@pytest.fixture
def cli():
    """Run a command in this process; the result has exit_code, stdout and stderr."""
    from trial_replay.cli import app

    return lambda *words: CliRunner().invoke(app, [str(word) for word in words])
