import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from posterior.right_answers import assert_accurate, exact_log_pi
from trial_replay.posterior import Beta, Normal, RunningBest, log_best


def simulated_runs(rng, means, batches, runs=12):
    """Successes and failures after each batch, which some runs miss."""
    counts = np.zeros((2, runs, len(means)))
    for batch in batches:
        given = rng.multinomial(batch * (rng.random(runs) < 0.9), np.ones(len(means)) / len(means))
        wins = rng.binomial(given, means)
        counts = counts + np.array([wins, given - wins])
        yield counts


@pytest.mark.parametrize("tolerance", [0.0, 1e-10])
@pytest.mark.parametrize("means", [[0.3, 0.35, 0.4, 0.45], [0.05, 0.95]])
def test_a_whole_trial_against_fractions(means, tolerance):
    running = RunningBest(tolerance)
    for counts in simulated_runs(np.random.default_rng(1), means, [1] * 200):
        logs = running.log_best(Beta(*(counts + 1)))
    right = np.array([exact_log_pi(*run) for run in counts.swapaxes(0, 1) + 1])
    assert_accurate(logs, right, tolerance)


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from([0.01, 0.4, 0.5, 0.95]), min_size=2, max_size=5),
    st.lists(st.sampled_from([0, 1, 1, 1, 1, 7, 100]), min_size=8, max_size=16),
    st.sampled_from([0.01, 0.5, 1]),
    st.sampled_from([0.0, 1e-10]),
    st.integers(0, 1000),
)
def test_equals_log_best(means, batches, prior, tolerance, seed):
    rng, running = np.random.default_rng(seed), RunningBest(tolerance)
    for call, counts in enumerate(simulated_runs(rng, means, batches)):
        posterior = Beta(*(counts + prior))
        eligible = rng.random(counts.shape[1:]) < 0.7 if seed % 2 and call > 3 else None
        logs = running.log_best(posterior, eligible)
        assert_accurate(logs, log_best(posterior, eligible), tolerance)
        assert (logs[np.isfinite(logs).sum(axis=1) == 1].max(axis=1) == 0).all()


def test_twins_tie_exactly_whatever_the_order_of_their_outcomes():
    running, counts = RunningBest(1e-10), np.ones((2, 1, 3))
    for side, arm in [(0, 2)] * 9 + [(1, 0)] * 4 + [(0, 1), (0, 0)] + [(1, 1)] * 4:
        counts[side, 0, arm] += 1
        logs = running.log_best(Beta(*counts))
    assert logs[0, 0] == logs[0, 1]
    assert_accurate(logs[0], exact_log_pi(*counts[:, 0]))


@pytest.mark.parametrize(
    "surprise",
    [
        Beta(np.full((3, 2), [1.0, 4]), np.ones((3, 2))),  # a count goes down
        Beta(np.full((3, 2), [5.5, 4]), np.ones((3, 2))),
        Beta(np.full((2, 2), [5.0, 4]), np.ones((2, 2))),
        Beta(np.ones((0, 2)), np.ones((0, 2))),
        Normal(np.full((3, 2), [5.0, 4]), np.ones((3, 2))),
    ],
)
def test_a_call_that_does_not_follow_the_last(surprise):
    running = RunningBest(0.0)
    steady = [Beta(np.full((3, 2), [float(wins), 4]), np.ones((3, 2))) for wins in range(1, 9)]
    for posterior in [*steady[:4], surprise, *steady[4:]]:
        assert_accurate(running.log_best(posterior), log_best(posterior))
