import numpy as np
import pytest

from folders import parsed
from trial_replay import InputError, decide


def test_many_histories_at_once():
    # k successes on A and nothing on B give π_A = (k + 1)/(k + 2).
    counts = np.column_stack([np.arange(40_000), np.zeros(40_000)])
    pi, q = decide(parsed(gamma=0.5), counts, counts)
    assert pi[:, 0] == pytest.approx((counts[:, 0] + 1) / (counts[:, 0] + 2), abs=1e-9)
    assert q[:, 1] == pytest.approx(1 / (1 + np.sqrt(counts[:, 0] + 1)), abs=1e-7)


def test_closed_arms_get_nothing():
    pi, q = decide(parsed("ABC"), [1, 0, 0], [1, 0, 0], eligible=[True, True, False])
    assert [*pi[0], *q[0]] == pytest.approx([2 / 3, 1 / 3, 0] * 2)


@pytest.mark.parametrize(
    ("n", "total", "message"),
    [([1, 1], [2, 0], "row 0, arm A"), ([1, np.nan], [0, 0], "arm B"), ([1, 1, 1], 0, "2 arms")],
)
def test_impossible_counts_are_refused(n, total, message):
    with pytest.raises(InputError, match=message):
        decide(parsed(), n, total)
