"""Every rule and constraint, against answers worked by hand or published."""

from fractions import Fraction

import numpy as np
import pytest

from folders import parsed
from trial_replay.designs.compiled import CompiledDesign, RuleInputs
from trial_replay.explaining import calculate
from trial_replay.models import SufficientStats
from trial_replay.numerics.logspace import log

CONTROL = {"control": "A"}


def target_of(pi, eligible=None, active=None, adaptive=True, assigned=0, log_pi=None, **settings):
    arms = "ABCDEF"[: len(pi or log_pi)]
    eligible, active = (
        np.array([[arm in (names or arms) for arm in arms]])
        for names in (eligible or active, active)
    )
    none = np.zeros((1, len(arms)))
    situation = RuleInputs(
        SufficientStats(none, none), active, eligible, np.array([assigned]), np.array([adaptive])
    )
    return CompiledDesign(parsed(arms, **settings)).target(
        situation, np.array([log_pi]) if log_pi else log(np.array([pi]))
    )[0]


@pytest.mark.parametrize(
    ("pi", "settings", "q", "places"),
    [
        ([0.5, 0.3, 0.2], {"gamma": 0.5}, [0.415446, 0.321803, 0.262751], 6),
        ([0.8, 0.15, 0.05], {"gamma": 2, "epsilon": 0.15}, [0.868045, 0.078759, 0.053195], 6),
        ([0.7, 0.2, 0.1], {}, [0.7, 0.2, 0.1], 12),
        ([0.7, 0.2, 0.1], {"gamma": 0.5}, [0.5229, 0.2795, 0.1976], 4),
        ([0.7, 0.2, 0.1], {"epsilon": 0.1}, [0.6633, 0.2133, 0.1233], 4),
        ([0.4, 0.1, 0.5], {"gamma": 2}, [16 / 42, 1 / 42, 25 / 42], 12),
        ([1, 0, 0], {"gamma": 0}, [1 / 3] * 3, 12),
        ([0.9, 0.05, 0.05], {"floor": 0.1, "cap": 0.6}, [0.6, 0.2, 0.2], 12),
        ([0.9, 0.05, 0.05], {"floor": 0.1, "cap": 0.6, "limits": "pin"}, [0.75, 0.125, 0.125], 12),
        ([0.7, 0.25, 0.05], {"floor": 0.1, "cap": 0.6, "limits": "clip"}, [12 / 19, 5 / 19, 2 / 19], 12),
        ([1, 0, 0], {"cap": 0.6}, [0.6, 0.2, 0.2], 12),
        ([1, 0, 0], {"floor": 0.15, "cap": 0.8}, [0.7, 0.15, 0.15], 12),
        ([0.5, 0.3, 0.2], {"rule": "exploration"}, [25 / 62, 21 / 62, 16 / 62], 12),
        ([0.5, 0.3, 0.2], {"rule": "fixed", "start": {"A": 2, "B": 1, "C": 1}}, [0.5, 0.25, 0.25], 12),
        ([0.5, 0.3, 0.2], {"control_share": 0.4, "top": CONTROL}, [0.4, 0.36, 0.24], 12),
        ([0.2] * 5, {"control_share": "sqrt", "top": CONTROL}, [1 / 3] + [1 / 6] * 4, 12),
        ([0.1, 0.6, 0.3], {"control_share": "match", "top": CONTROL}, [0.4, 0.4, 0.2], 12),
        ([1, 0, 0], {"control_share": 0.4, "top": CONTROL}, [0.4, 0.3, 0.3], 12),
        ([0, 0.6, 0.4], {"control_share": 0.4, "top": CONTROL, "eligible": "BC"}, [0, 0.6, 0.4], 12),
        ([1, 0, 0], {"control_share": 0.4, "top": CONTROL, "eligible": "A"}, [1, 0, 0], 12),
        # Once the smallest has gone, the next is 0.048/0.948, which is over the threshold.
        ([0.9, 0.048, 0.052], {"suspend_below": 0.051}, [0.9 / 0.952, 0, 0.052 / 0.952], 12),
        ([0.902, 0.049, 0.049], {"suspend_below": 0.05}, [1, 0, 0], 12),
        ([0.5, 0.5], {"suspend_below": 0.6}, [0.5, 0.5], 12),
        ([0.95, 0.05], {"suspend_below": 0.05}, [0.95, 0.05], 12),
        ([0.9, 0.1, 0], {"cap": 0.4, "eligible": "AB"}, [0.5, 0.5, 0], 12),
        ([0.95, 0.05, 0, 0], {"floor": 0.1, "rescale_limits": True, "active": "AB"}, [0.8, 0.2, 0, 0], 12),
        ([0.7, 0.2, 0.1], {"epsilon": 0.3, "ineligible": "renormalise", "eligible": "BC"},
         [0, 24 / 41, 17 / 41], 12),
        ([0.7, 0.2, 0.1], {"start": {"A": 2, "B": 1, "C": 1}, "adaptive": False, "eligible": "AB"},
         [2 / 3, 1 / 3, 0], 12),
        ([16 / 17, 1 / 17], {"gamma": "n/2N", "assigned": 50, "top": {"planned_size": 100}},
         [2 / 3, 1 / 3], 12),
        ([0.8, 0.2], {"gamma": "n/2N", "assigned": 500, "top": {"planned_size": 100}}, [2 / 3, 1 / 3], 12),
    ],
)  # fmt: skip
def test_q_from_pi(pi, settings, q, places):
    assert target_of(pi, **settings) == pytest.approx(q, abs=0.51 * 10**-places)


@pytest.mark.parametrize(
    ("settings", "q"),
    [
        ({"cap": 0.6}, [0.6, 0.3, 0.1]),
        ({"control_share": 0.2, "top": CONTROL}, [0.2, 0.6, 0.2]),
        ({"ineligible": "renormalise", "eligible": "BC"}, [0, 0.75, 0.25]),
        ({"rule": "exploration"}, [0.5, 0.375, 0.125]),
    ],
)
def test_a_pi_that_underflows_keeps_its_weight(settings, q):
    log_pi = [0.0, -2000 + np.log(3), -2000.0]
    assert target_of(None, log_pi=log_pi, **settings) == pytest.approx(q, abs=1e-9)


def test_esett():
    result = calculate(parsed("ABC"), counts=[(68, 145), (53, 118), (56, 121)])
    assert list(result.pi.values()) == pytest.approx([0.4078, 0.2398, 0.3524], abs=5e-5)


def test_small_gamma_needs_a_tiny_pi():
    result = calculate(parsed(gamma=0.1), counts=[(10, 100), (90, 100)])
    assert result.pi["A"] == pytest.approx(1.0364e-33, rel=1e-4)
    assert result.q["A"] == pytest.approx(0.00050273, abs=5e-9)


def test_pi_on_a_threshold_does_not_trigger_it():
    result = calculate(parsed(suspend_below=0.05), counts=[(0, 2), (2, 2)])
    assert result.q["A"] == pytest.approx(1 / 20, abs=1e-12)


@pytest.mark.parametrize(
    ("settings", "better", "weights"),
    [
        ({"rule": "mean"}, "higher", [Fraction(1, 4), Fraction(3, 4)]),
        ({"rule": "mean", "gamma": 2}, "lower", [9, 1]),
        ({"rule": "urn"}, "higher", [1, 5]),
        ({"rule": "urn", "balls": 3}, "lower", [7, 3]),
        ({"rule": "power"}, "lower", [19, 1]),
        # Both variances are 3/80 and both arms have two outcomes, so only π differs.
        ({"rule": "information", "gamma": 0.5}, "higher", [1, 19**0.5]),
    ],
)
def test_rules_that_read_the_outcomes(settings, better, weights):
    design = parsed(outcome={"model": "binary", "better": better}, **settings)
    q = calculate(design, counts=[(0, 2), (2, 2)]).q
    assert q["A"] == pytest.approx(float(weights[0] / sum(weights)), abs=1e-9)


def test_information_weighs_variance_and_size():
    # Beta(1, 1) has variance 1/12 and Beta(2, 2) 1/20; by symmetry π is a half.
    q = calculate(parsed(rule="information"), counts=[(0, 0), (1, 2)]).q
    assert q["A"] / q["B"] == pytest.approx((1 / 12) / (1 / 20 / 3))


def test_normal_with_a_known_sd():
    outcome = {"model": "normal", "better": "higher", "sd": 2, "prior": {"mean": 0, "sd": 1}}
    result = calculate(parsed(outcome=outcome), counts=[(2, 4), (0, 4)])
    # The posteriors are N(1, ½) and N(0, ½), so π is Φ(1).
    assert result.pi["A"] == pytest.approx(0.8413447460685429, abs=1e-9)


def test_normal_with_an_unknown_sd():
    prior = {"mean": 1, "n": 2, "shape": 3, "scale": 4}
    design = parsed(outcome={"model": "normal", "better": "lower", "prior": prior})
    result = calculate(design, counts=[(4, 1, 4), (0, 0, 0)])
    # scale = 4 + 3/2 + 2·4·(4 − 1)²/(2·6) = 11.5, over shape 5 and weight 6.
    assert result.posterior["A"] == pytest.approx({"df": 10, "loc": 3, "scale": (11.5 / 30) ** 0.5})
    assert result.pi["B"] > 0.9
