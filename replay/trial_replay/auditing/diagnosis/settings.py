"""Hypotheses that the system ran with other settings than the design's, with the fitted values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trial_ledger.design import Prior
from trial_replay.arrays import Floats
from trial_replay.auditing.diagnosis.hypothesis import Hypothesis, Inquiry, recomputed
from trial_replay.auditing.fit import HISTORY, Q
from trial_replay.rules import Policy

_NO_CONSTRAINTS = dict.fromkeys(("control_share", "suspend_below", "floor", "cap"))


def _run_with(
    inquiry: Inquiry, cause: str, text: str, change: Callable[[Policy], Policy]
) -> Hypothesis:
    policies = [change(policy) for policy in inquiry.scope.replay.policies]
    return recomputed(cause, text, lambda account: replace(account, policies=policies))


def _policy(inquiry: Inquiry) -> Policy:
    return inquiry.scope.replay.policies[inquiry.scope.views.version[inquiry.probes[-1]]]


def _fitted(
    inquiry: Inquiry,
    hypothesis_at: Callable[[Floats], Hypothesis],
    starts: Sequence[Any],
    bounds: tuple[Any, Any],
) -> Iterator[Hypothesis]:
    """The best values by least squares from the best start: first rounded, then ever less so."""
    from scipy.optimize import least_squares

    def residuals(values: Floats) -> Floats:
        return inquiry.residuals(
            hypothesis_at(values).comparison(inquiry.scope, inquiry.probes)
        ).ravel()

    start = min(
        (np.clip(start, *bounds) for start in starts),
        key=lambda at: inquiry.loss(hypothesis_at(at)),
    )
    best = least_squares(
        residuals, start, bounds=bounds, diff_step=1e-5, max_nfev=15, x_scale="jac"
    ).x
    for digits in (1, 2, 3, 5, 9):
        rounded = np.array([float(f"{round(value, digits + 1):.{digits}g}") for value in best])
        yield hypothesis_at(rounded.clip(*bounds))


def wrong_gamma(inquiry: Inquiry) -> Iterator[Hypothesis]:
    policy = _policy(inquiry)
    if inquiry.link is not Q:
        return
    yield _run_with(
        inquiry,
        "wrong-gamma",
        "π used as q",
        lambda each: each.changed(rule="power", gamma=1.0, epsilon=0.0, **_NO_CONSTRAINTS),
    )
    if not policy.rule.takes_gamma:
        return

    def at(gamma: float | str) -> Hypothesis:
        said = policy.allocation.gamma
        text = f"γ = {_shown(gamma)} where the design says {_shown(said)}"
        return _run_with(inquiry, "wrong-gamma", text, lambda each: each.changed(gamma=gamma))

    yield at(0.0)
    yield from _fitted(
        inquiry, lambda values: at(values[0]), [[0.1], [0.3], [0.6], [1], [2], [5]], (1e-6, 100)
    )
    if all(each.design.planned_size for each in inquiry.scope.replay.policies):
        yield at("n/2N")


def wrong_epsilon(inquiry: Inquiry) -> Iterator[Hypothesis]:
    def at(values: Floats) -> Hypothesis:
        text = f"ε = {values[0]:.9g} where the design says {_policy(inquiry).allocation.epsilon:g}"
        return _run_with(
            inquiry, "wrong-epsilon", text, lambda each: each.changed(epsilon=values[0])
        )

    if inquiry.link is Q:
        yield from _fitted(inquiry, at, [[0.01], [0.1], [0.3], [0.7]], (0, 1))


def wrong_prior(inquiry: Inquiry) -> Iterator[Hypothesis]:
    outcome, arms = _policy(inquiry).design.outcome, inquiry.scope.trial.arms
    if inquiry.link is HISTORY or outcome.model == "external":
        return
    suspect = arms[inquiry.suspect_arms()[0]]
    for only in (None, suspect if suspect in _policy(inquiry).design.arms else None):
        prior = outcome.prior_of(only or _policy(inquiry).design.arms[-1])
        keys, values = list(vars(prior)), np.array(list(vars(prior).values()))
        positive = np.array([key != "mean" for key in keys])

        def at(values: Floats, only: str | None = only, prior: Prior = prior) -> Hypothesis:
            other = prior.model_copy(update=dict(zip(vars(prior), values.tolist(), strict=True)))
            text = f"a prior of {_shown(other)}{f' on arm {only}' if only else ''} where the design says {_shown(prior)}"
            return _run_with(
                inquiry, "wrong-prior", text, lambda each: _with_prior(each, other, only)
            )

        starts = [values * np.where(positive, factor, 1) for factor in (0.5, 1.1, 4, 20)]
        yield from _fitted(
            inquiry, at, starts, (np.where(positive, np.minimum(values, 0.01), -np.inf), np.inf)
        )


def _with_prior(policy: Policy, prior: Prior, only: str | None) -> Policy:
    outcome = policy.design.outcome
    if type(outcome.prior_of(policy.design.arms[0])) is not type(prior):
        return policy
    update = (
        {"arm_priors": outcome.arm_priors | {only: prior}}
        if only
        else {"prior": prior, "arm_priors": {}}
    )
    design = policy.design.model_copy(update={"outcome": outcome.model_copy(update=update)})
    return Policy(design, policy.arms)


def _shown(setting: float | str | Prior) -> str:
    if isinstance(setting, float | int | str):
        return setting if isinstance(setting, str) else f"{setting:.9g}"
    return "{ " + ", ".join(f"{key} = {value:.9g}" for key, value in vars(setting).items()) + " }"
