"""π and q for one decision, without a ledger."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from trial_ledger.design import MAX_COUNT, Design
from trial_ledger.errors import InputError, shown
from trial_ledger.results import Result
from trial_replay.designs import check_design, read_design
from trial_replay.explaining.working import Step, posterior_parameters, steps_to_q
from trial_replay.inference.result import Benchmark
from trial_replay.models import SufficientStats
from trial_replay.numerics.arrays import Floats, by_name
from trial_replay.numerics.logspace import log
from trial_replay.posterior import log_best
from trial_replay.rules import Policy, RuleInputs

SUM_ROOM = 0.005
"""For each arm: a π typed to two places need not sum to one."""


class Calculation(Result):
    pi: dict[str, float | None] = {}
    q: dict[str, float | None] = {}
    posterior: dict[str, dict[str, float]] = {}
    steps: list[Step] = []
    draws: int | None = None
    pi_se: dict[str, float | None] | None = Field(None, description="Monte Carlo error of π.")
    benchmark: Benchmark | None = None


def calculate(
    design: Design | Path | str,
    *,
    pi: Sequence[float] | None = None,
    counts: Sequence[Sequence[float]] | None = None,
    draws: Path | str | None = None,
    assigned: int | None = None,
) -> Calculation:
    """Apply a design's rule, past burn-in, to a given π, to counts, or to a file of posterior draws.

    `counts` has (ones, n) for each arm, or for normal outcomes (mean, sd, n); with a known sd,
    (mean, n). With `pi` or `draws`, counts serve only a rule that also reads the data.
    """
    design = design if isinstance(design, Design) else read_design(design)
    check_design(design, "the design")
    policy, arms = Policy(design), design.arms
    if (pi is None) == (draws is None) and (pi is not None or counts is None):
        raise InputError("give one of --pi, --counts and --draws")
    if counts is None and policy.rule.data_term and policy.rule.uses_outcomes:
        raise InputError(f"the {design.allocation.rule} rule reads the outcomes: give --counts")
    if assigned is None and counts is None and design.allocation.gamma == "n/2N":
        raise InputError('gamma = "n/2N" needs the number assigned so far: give --assigned')
    stats, everyone = _stats(design, counts), np.ones((1, len(arms)), dtype=bool)
    so_far = int(stats.n.sum()) if assigned is None else assigned
    inputs = RuleInputs(stats, everyone, everyone, np.array([so_far]), np.array([True]))
    extras: dict[str, Any] = {}
    if draws is not None:
        from trial_replay.explaining.draws_file import shares_of_wins

        shares, errors, size = shares_of_wins(Path(draws), design)
        log_pi, extras = log(shares[None]), {"draws": size, "pi_se": by_name(arms, errors)}
    elif pi is not None:
        shares = _checked_pi(arms, pi)
        log_pi = log(shares[None])
    else:
        log_pi = log_best(policy.posterior(stats))
        shares, extras = np.exp(log_pi[0]), {"posterior": posterior_parameters(policy, inputs)}
    steps = steps_to_q(policy, inputs, log_pi)
    return Calculation(pi=by_name(arms, shares), q=steps[-1].values, steps=steps, **extras)


def _checked_pi(arms: list[str], pi: Sequence[float]) -> Floats:
    if len(pi) != len(arms):
        raise InputError(f"pi = {shown(list(pi))}: give one number for each of {arms}")
    if not all(0 <= each <= 1 for each in pi) or abs(sum(pi) - 1) > SUM_ROOM * len(arms):
        raise InputError(f"pi = {shown(list(pi))}: expected probabilities that sum to one")
    return np.array(pi, dtype=float)


def _stats(design: Design, counts: Sequence[Sequence[float]] | None) -> SufficientStats:
    outcome, arms = design.outcome, design.arms
    if counts is None:
        return SufficientStats(*np.zeros((3, 1, len(arms))))
    if outcome.model == "external":
        raise InputError("an external model has no posterior here: give --pi or --draws")
    form = "ones/n" if outcome.model == "binary" else "mean/n" if outcome.sd else "mean/sd/n"
    if len(counts) != len(arms) or any(len(each) != form.count("/") + 1 for each in counts):
        raise InputError(f"counts = {shown(counts)}: give {form} for each of {arms}")
    for arm, (first, *middle, n) in zip(arms, counts, strict=True):
        sound = (
            0 <= n <= MAX_COUNT and n == int(n) and abs(first) < 1e50 and 0 <= sum(middle) < 1e50
        )
        if not sound or (form == "ones/n" and not (0 <= first <= n and first == int(first))):
            given = "/".join(f"{each:g}" for each in (first, *middle, n))
            raise InputError(f"counts of arm {arm} = {given}: impossible as {form}")
    first, *sd, n = np.array(counts, dtype=float).T[:, None]
    if form == "ones/n":
        return SufficientStats(n, first)
    return SufficientStats(n, first * n, sum(sd, 0 * n) ** 2 * np.maximum(n - 1, 0))
