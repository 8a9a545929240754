import numpy as np
import pytest
from scipy import stats

from trial_replay.posterior import Beta, Normal, StudentT, log_best

CASES = [
    (Beta, stats.beta, [[2, 0.5, 30], [5, 0.5, 25]]),
    (Normal, stats.norm, [[1, 0, -2], [1, 0.5, 4]]),
    (StudentT, stats.t, [[5, 9, 30], [1, 0, -2], [1, 0.5, 4]]),
]


@pytest.mark.parametrize(("family", "reference", "fields"), CASES)
def test_moments(family, reference, fields):
    posterior = family(*np.array(fields, float))
    assert posterior.mean == pytest.approx(reference.mean(*fields))
    assert posterior.variance == pytest.approx(reference.var(*fields))


def test_moments_that_do_not_exist_are_infinite():
    posterior = StudentT(np.array([0.5, 1, 2, 3]), np.ones(4), np.ones(4))
    assert posterior.mean.tolist() == [np.inf, np.inf, 1, 1]
    assert posterior.variance.tolist() == [np.inf, np.inf, np.inf, 3]


@pytest.mark.parametrize(("family", "reference", "fields"), CASES)
def test_draws_win_and_lose_as_often_as_pi_says(family, reference, fields):
    posterior = family(*np.array(fields, float)[:, None])
    draws = posterior.sample(np.random.default_rng(1), 100_000)
    assert draws.shape == (100_000, 1, 3)
    for view, arm in [(posterior, draws.argmax(axis=2)), (posterior.mirrored(), draws.argmin(2))]:
        shares = np.bincount(arm[:, 0]) / len(draws)
        assert np.exp(log_best(view)[0]) == pytest.approx(shares, abs=0.006)
