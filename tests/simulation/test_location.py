import numpy as np
import pytest

from folders import design_of
from trial_replay import estimate


def test_contrasts_do_not_depend_on_where_the_scale_has_its_zero(ledger_of):
    outcome = {"model": "normal", "better": "higher", "sd": 1, "prior": {"mean": 0, "sd": 1000}}
    noise, found = np.random.default_rng(0).normal(size=30).round(2), []
    for level in (0, 140):
        rows = [
            {"participant": n, "arm": "AB"[n % 2], "outcome": level + y}
            for n, y in enumerate(noise)
        ]
        result = estimate(
            ledger_of(design_of(outcome=outcome, rule="fixed"), assignments=rows), reps=5
        )
        found.append([each.estimate for each in result.contrasts[0].intervals])
    assert len(found[0]) >= 3
    assert found[0] == pytest.approx(found[1], abs=1e-9)
