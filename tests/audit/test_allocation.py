from itertools import product

import numpy as np
import pytest
from scipy.stats import binom

from folders import design_of
from trial_replay import audit
from trial_replay.auditing.evalue import CHUNK, EValue
from trial_replay.montecarlo import could_give, share_range


def log_e(q, arm, eligible=None):
    e_value, eligible = (
        EValue(list("ABC")),
        np.ones(q.shape, bool) if eligible is None else eligible,
    )
    for start in range(0, len(arm), CHUNK):
        rows = slice(start, start + CHUNK)
        e_value.add(
            q[rows], eligible[rows], arm[rows], q[rows][np.arange(len(arm[rows])), arm[rows]]
        )
    return e_value.finish(), e_value.suspicion


def test_the_e_value_has_mean_at_most_one_under_adaptation():
    def q_after(arms):
        weights = np.array([1e-4, 1, 1]) * (1 + 3 * np.bincount(arms, minlength=3))
        weights[1] *= len(arms) != 2
        return weights / weights.sum()

    mean = 0.0
    for arms in product(range(3), repeat=5):
        q = np.array([q_after(np.array(arms[:step], dtype=int)) for step in range(5)])
        if chance := q[range(5), arms].prod():
            mean += chance * np.exp(log_e(q, np.array(arms), q > 0)[0])
    assert 0.5 < mean <= 1


def test_a_short_late_run_of_overrides_is_found():
    q, random = np.tile([0.2, 0.3, 0.5], (50_000, 1)), np.random.default_rng(0)
    arm = random.choice(3, len(q), p=q[0])
    assert log_e(q, arm)[0] < np.log(20)
    arm[41_000:41_060] = 0
    evidence, suspicion = log_e(q, arm)
    assert evidence > np.log(2000)
    assert 40_900 < suspicion.start < suspicion.stop < 41_200


def trial(arms, **cells):
    return [{"participant": number, "arm": arm} | cells for number, arm in enumerate(arms)]


def test_a_third_written_as_33_raises_no_alarm(ledger_of):
    rows = trial("ABC" * 2000, q_A="0.33", q_B="0.33", q_C="0.33")
    assert audit(ledger_of(design_of("ABC", rule="fixed"), assignments=rows)).verdict == "pass"


@pytest.mark.parametrize("cells", [{}, {"q_A": "0.8", "q_B": "0.2"}])
def test_swapped_labels_fail_with_or_without_a_recorded_q(ledger_of, cells):
    design = design_of(rule="fixed", start={"A": 4, "B": 1})
    (finding,) = audit(ledger_of(design, assignments=trial("BBABB" * 20, **cells))).findings
    assert (finding.check, finding.causes) == ("allocation", ["swapped-arms"])


@pytest.mark.parametrize(("pi", "draws"), list(product([1e-9, 1e-3, 0.3, 0.999], [10, 5000])))
def test_monte_carlo_limits_are_binomial_quantiles(pi, draws):
    pi, size, tail = np.array([pi]), np.array([1.0 * draws]), 1e-5
    low, high = share_range(pi, size, tail)
    assert [round(low[0] * draws), round(high[0] * draws)] == [
        binom.ppf(tail, draws, pi[0]),
        binom.isf(tail, draws, pi[0]),
    ]
    for share, fits in (
        (low, True),
        (high, True),
        (low - 1 / draws, False),
        (high + 1 / draws, False),
    ):
        assert could_give(share, share, size, pi, tail) == fits
