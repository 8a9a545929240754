import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from posterior.right_answers import assert_accurate, beta_arm, normal_arm, student_arm
from trial_replay.posterior import Beta, Normal, StudentT, adaptive_quadrature, log_best, panels
from trial_replay.posterior.densities import BetaDensity


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(33, 256), st.integers(0, 7), st.integers(0, 99))
def test_arms_without_a_failure_win_in_proportion_to_alpha(arms, top, seed):
    alpha = 10 ** np.random.default_rng(seed).uniform(top - 2, top, arms)
    assert_accurate(log_best(Beta(alpha, np.ones(arms))), np.log(alpha / alpha.sum()))


def test_the_adaptive_integral_takes_some_of_many_arms():
    alpha, wanted = np.arange(256) % 100 + 0.5, np.array([255, 0, 100, 99, 7, 8])
    logs = adaptive_quadrature.log_best_of(BetaDensity(np.array([alpha, np.ones(256)])), wanted)
    assert_accurate(logs, np.log(alpha / alpha.sum())[wanted])


@pytest.mark.parametrize(
    ("family", "curves", "groups", "cuts"),
    [
        (Normal, normal_arm, [(0, 1), (1, 0.5), (-30, 1)], np.arange(-2, 9, 0.25)),
        (Beta, beta_arm, [(11, 31), (20.5, 20.5), (2, 200)], np.arange(-1.5, 3.5, 0.125)),
        (StudentT, student_arm, [(30, 0, 1), (40, 1, 1), (50, -9, 1)], 1.2 ** np.arange(18) - 0.5),
    ],
)
def test_256_arms_in_three_groups_match_mpmath(family, curves, groups, cuts):
    sizes, arms = [200, 55, 1], [curves(*each) for each in groups]
    nodes, weights = np.polynomial.legendre.leggauss(12)
    half = np.diff(cuts)[:, None] / 2
    points, weights = cuts[:-1, None] + half * (nodes + 1), half * weights
    pi = np.zeros(3, object)
    for x, weight in zip(map(mp.mpf, points.flat), weights.flat, strict=True):
        density, cdf = np.array([[curve(x) for curve in arm] for arm in arms]).T
        pi += density / cdf * (cdf**sizes).prod() * weight
    right = np.repeat([float(mp.log(each)) for each in pi], sizes)
    assert right[-1] < -30
    assert_accurate(log_best(family(*np.repeat(np.array(groups, float), sizes, 0).T)), right)


def test_many_arms_far_behind_need_no_grid_each(monkeypatch):
    monkeypatch.delattr(panels, "one_arm")
    successes = np.linspace(100, 900, 256)
    logs = log_best(Beta(1 + successes, 1001 - successes))
    assert logs[0] < -1000
    assert (np.diff(logs) > 0).all()
