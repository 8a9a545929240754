"""A finding names the cause that produced it, and none if the fault is not among the known ones.

The trials are simulated by a small system of this file's own, with π by plain quadrature.
"""

import numpy as np
import pytest
from scipy import stats

from folders import design_of, hour
from trial_replay import audit

ARMS, SIZE, BURN_IN = "ABC", 70, 15
NODES = np.polynomial.legendre.leggauss(300)
NORMAL = {"model": "normal", "better": "higher", "sd": 1, "prior": {"mean": 0, "sd": 1}}
NORMAL_UNKNOWN_SD = {
    "model": "normal",
    "better": "higher",
    "prior": {"mean": 0, "n": 1, "shape": 3, "scale": 2},
}


def shares(weights):
    return weights / weights.sum()


def posteriors(outcome, values, prior=(1, 1)):
    """The arms' posteriors as one SciPy distribution, with a row for each arm."""
    n, total = (np.array([[each(arm)] for arm in values], dtype=float) for each in (len, sum))
    if outcome is None:
        return stats.beta(prior[0] + total, prior[1] + n - total)
    if outcome is NORMAL:
        return stats.norm(total / (n + 1), (n + 1) ** -0.5)
    squares = np.array([[np.dot(arm, arm)] for arm in values])
    shape, scale = 3 + n / 2, 2 + (squares - total**2 / (n + 1)) / 2
    return stats.t(2 * shape, total / (n + 1), np.sqrt(scale / (shape * (n + 1))))


def chance_best(posterior):
    low, high = np.clip(posterior.support(), -8, 8)[:, 0, 0]
    nodes, weights = NODES
    x = low + (high - low) * (nodes + 1) / 2
    density, below = posterior.pdf(x), posterior.cdf(x)
    others = [np.delete(below, arm, 0).prod(0) for arm in range(len(ARMS))]
    return shares((density * others) @ weights)


def root(pi, variance, n):
    return shares(pi**0.5)


@pytest.fixture
def findings_of(ledger_of):
    def run(
        rule=root,
        *,
        read=lambda values: values,
        design=None,
        outcome=None,
        prior=(1, 1),
        columns="pi q",
        decimals=6,
        draws=None,
        records=None,
        corrected=(),
    ):
        """The system reads its data through `read` and gets q by `rule`."""
        random, values, rows, outcomes = np.random.default_rng(1), [[], [], []], [], []
        for number in range(SIZE):
            seen = read(values)
            posterior = posteriors(outcome, seen, prior)
            pi = chance_best(posterior)
            pi = random.multinomial(draws, pi) / draws if draws else pi
            n = np.array([len(each) for each in seen])
            q = rule(pi, posterior.var()[:, 0], n)
            q = q if number >= BURN_IN else np.full(3, 1 / 3)
            arm = random.choice(3, p=q)
            written = {f"pi_{name}": pi[j] for j, name in enumerate(ARMS) if "pi" in columns}
            written |= {f"q_{name}": q[j] for j, name in enumerate(ARMS)}
            if columns == "assigned":
                written = {"q": q[arm]}
            who = {"participant": f"P{number}"}
            rows.append(
                who
                | {"arm": ARMS[arm], "assigned_at": hour(4 * number)}
                | {key: f"{value:.{decimals}f}" for key, value in written.items()}
            )
            value = round(random.normal(0.2 * arm), 2) if outcome else int(random.random() < 0.4)
            for later, each in enumerate([value, 1 - value][: 1 + (number in corrected)], 1):
                outcomes.append(who | {"outcome": each, "known_at": hour(4 * number + later)})
                values[arm].append(each)
        top = {"records": {"draws": draws or "exact"} if records is None else records}
        allocation = {"gamma": 0.5, "burn_in": BURN_IN} | (design or {})
        ledger = ledger_of(
            design_of(ARMS, outcome, top, **allocation), assignments=rows, outcomes=outcomes
        )
        return [each for each in audit(ledger).findings if each.check in ("pi", "q")]

    return run


EVERY, CORRECTIONS = "every outcome counted twice", "each correction counted as a further outcome"


def every_outcome_twice(values):
    return [2 * each for each in values]


def arm_b_twice(values):
    return [values[0], 2 * values[1], values[2]]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"read": every_outcome_twice}, EVERY),
        ({"read": every_outcome_twice, "outcome": NORMAL_UNKNOWN_SD, "columns": "assigned"}, EVERY),
        (
            {"read": arm_b_twice, "outcome": NORMAL, "columns": "q"},
            "the outcomes of arm B counted twice",
        ),
        ({"corrected": range(3, SIZE, 9), "columns": "q"}, CORRECTIONS),
        ({"corrected": range(3, SIZE, 9), "outcome": NORMAL}, CORRECTIONS),
    ],
)
def test_double_counting_is_named_alone(findings_of, fault, words):
    [finding] = findings_of(decimals=4, **fault)
    assert finding.causes == ["double-counted"]
    assert finding.explanations == [f"consistent with {words}"]


def test_double_counting_is_named_from_counts_alone(ledger_of):
    people = [
        {"participant": number, "arm": "AB"[number % 2], "assigned_at": hour(2 * number)}
        | {"outcome": int(number % 3 == 0), "known_at": hour(2 * number + 1)}
        for number in range(40)
    ]
    updates = [
        {"update": size, "data_cutoff": hour(2 * size - 0.7), "effective_at": hour(2 * size - 0.5)}
        | {f"n_{arm}": 2 * sum(each["arm"] == arm for each in people[:size]) for arm in "AB"}
        for size in (10, 20, 30)
    ]
    design = design_of(top={"updates": {"when": "recorded"}})
    findings = audit(ledger_of(design, assignments=people, updates=updates)).findings
    assert [each.causes for each in findings if each.check == "history"] == [["double-counted"]]


INFORMATION = {"rule": "information"}
UNKNOWN_FAULTS = {
    "variance over n": (lambda pi, var, n: shares((pi * var / n.clip(1)) ** 0.5), INFORMATION),
    "variance over n + 2": (lambda pi, var, n: shares((pi * var / (n + 2)) ** 0.5), INFORMATION),
    "sd for variance": (lambda pi, var, n: shares((pi * var**0.5 / (n + 1)) ** 0.5), INFORMATION),
    "smoothed π": (lambda pi, var, n: shares((pi + 0.05) ** 0.5), {}),
    "a floor": (lambda pi, var, n: shares(shares(pi**0.5).clip(0.28)), {}),
    "ε before γ": (lambda pi, var, n: shares((0.1 + 0.7 * pi) ** 0.5), {"epsilon": 0.3}),
}


@pytest.mark.parametrize(
    ("fault", "record"),
    [
        ("variance over n", {}),
        ("variance over n + 2", {"columns": "q", "decimals": 3}),
        ("sd for variance", {"records": {}}),
        ("smoothed π", {"columns": "assigned", "decimals": 2}),
        ("a floor", {"columns": "q", "draws": 5000}),
        ("ε before γ", {"decimals": 3}),
    ],
)
def test_an_unknown_fault_is_given_no_cause(findings_of, fault, record):
    rule, design = UNKNOWN_FAULTS[fault]
    [finding] = findings_of(rule, design=design, **record)
    assert finding.causes == []


@pytest.mark.parametrize("records", [{"draws": 5000}, {}])
def test_a_cause_is_named_through_the_noise_of_draws(findings_of, records):
    [finding] = findings_of(lambda pi, *_: pi, columns="q", draws=5000, records=records)
    assert finding.explanations == ["consistent with γ = 1 where the design says 0.5"]


def test_undeclared_draws_do_not_excuse_a_near_miss(findings_of):
    """γ = 1 is within the error of 1,000 draws at every row, but the error is no noise."""
    findings = findings_of(lambda pi, *_: shares(pi * [1.06, 1, 1]), columns="q", records={})
    assert [each.causes for each in findings] == [[]]


def test_a_heavy_prior_is_named_if_it_reproduces_the_record(findings_of):
    [finding] = findings_of(prior=(90, 20))
    assert "a prior of { alpha = 90, beta = 20 }" in finding.explanations[0]


def test_a_cause_is_not_put_on_a_row_that_it_does_not_explain(findings_of):
    calls = iter(range(SIZE))

    def edited_once(pi, *_):
        return shares(pi**0.83 * [1.002 if next(calls) == 60 else 1, 1, 1])

    explained, edited = findings_of(edited_once)
    assert explained.explanations == ["consistent with γ = 0.83 where the design says 0.5"]
    assert (edited.participants, edited.causes) == (["P60"], [])


def test_values_that_differ_print_differently(findings_of):
    [finding] = findings_of(lambda pi, *_: pi, design={"gamma": 1 / 3})
    assert finding.explanations == [
        "consistent with γ = 1 where the design says 0.3333333333333333"
    ]


@pytest.mark.parametrize("columns", ["q", "pi q"])
def test_a_burn_in_that_ran_on_is_named(findings_of, columns):
    def late(pi, variance, n):
        return root(pi, variance, n) if n.sum() >= 40 else np.full(3, 1 / 3)

    [finding] = findings_of(late, columns=columns)
    assert finding.explanations == [
        "consistent with q staying at the start weights, as in a longer burn-in"
    ]


def test_equal_allocation_throughout_is_not_called_a_burn_in(findings_of):
    [finding] = findings_of(lambda *_: np.full(3, 1 / 3))
    assert finding.causes == ["wrong-gamma"]
