"""Hypotheses that the system ran with other settings than the design's, with the fitted values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trial_ledger.design import BetaPrior, Prior
from trial_replay.arrays import Floats
from trial_replay.auditing.diagnosis.fitting import fitted, round_or_fitted
from trial_replay.auditing.diagnosis.hypothesis import Hypothesis, Inquiry, recomputed
from trial_replay.auditing.fit import HISTORY, Q
from trial_replay.rules import Policy

_NO_CONSTRAINTS = dict.fromkeys(("control_share", "suspend_below", "floor", "cap"))
_TEXTBOOK_PRIORS = (BetaPrior(alpha=1, beta=1), BetaPrior(alpha=0.5, beta=0.5))
_USUAL_GAMMAS = (0.1, 0.2, 0.3, 0.5, 0.75, 1.5, 2, 3, 5)
_USUAL_EPSILONS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.5)
_QUANTILES = (0.15, 0.5, 0.85)


def _run_with(
    inquiry: Inquiry, cause: str, text: str, change: Callable[[Policy], Policy]
) -> Hypothesis:
    policies = [change(policy) for policy in inquiry.scope.replay.policies]
    return recomputed(cause, text, lambda account: replace(account, policies=policies))


def _policy(inquiry: Inquiry) -> Policy:
    """The design that most of the probes fell under."""
    versions = inquiry.scope.views.version[inquiry.probes]
    return inquiry.scope.replay.policies[np.bincount(versions).argmax()]


def wrong_gamma(inquiry: Inquiry) -> Iterator[Hypothesis]:
    def with_gamma(gamma: float | str) -> Hypothesis:
        text = f"γ = {_shown(gamma)} where the design says {_shown(policy.allocation.gamma)}"
        return _run_with(
            inquiry,
            "wrong-gamma",
            text,
            lambda each: each.changed(gamma=gamma) if each.rule.takes_gamma else each,
        )

    def without_rule(each: Policy) -> Policy:
        return each.changed(rule="power", gamma=1.0, epsilon=0.0, **_NO_CONSTRAINTS)

    policy = _policy(inquiry)
    if inquiry.link is not Q:
        return
    if policy.rule.takes_gamma:
        yield from map(with_gamma, (1.0, 0.0))
        if all(each.design.planned_size for each in inquiry.scope.replay.policies):
            yield with_gamma("n/2N")
        yield from round_or_fitted(inquiry, with_gamma, _USUAL_GAMMAS, (1e-3, 100))
    yield _run_with(inquiry, "wrong-gamma", "π used as q", without_rule)


def wrong_epsilon(inquiry: Inquiry) -> Iterator[Hypothesis]:
    def with_epsilon(epsilon: float) -> Hypothesis:
        said = _policy(inquiry).allocation.epsilon
        text = f"ε = {_shown(epsilon)} where the design says {_shown(said)}"
        return _run_with(inquiry, "wrong-epsilon", text, lambda each: each.changed(epsilon=epsilon))

    if inquiry.link is Q:
        yield with_epsilon(0.0)
        yield from round_or_fitted(inquiry, with_epsilon, _USUAL_EPSILONS, (1e-4, 1))


def wrong_prior(inquiry: Inquiry) -> Iterator[Hypothesis]:
    design = _policy(inquiry).design
    if inquiry.link is HISTORY or design.outcome.model == "external":
        return
    shared = _PriorSetting(inquiry, design.outcome.prior_of(design.arms[-1]), None)
    if design.outcome.arm_priors and design.outcome.prior:
        yield shared.set_to(design.outcome.prior)
    if design.outcome.model == "binary":
        yield from map(shared.set_to, _TEXTBOOK_PRIORS)
    keys = list(vars(shared.stated))
    together = list(shared.fitted(keys))
    suspect = inquiry.scope.trial.arms[inquiry.suspect_arms[0]]
    if together:
        # One mistyped number is the simpler story, and a few rows may be enough to tell it.
        for key in keys:
            yield from shared.fitted([key])
        yield from together
    elif suspect in design.arms:
        yield from _PriorSetting(inquiry, design.outcome.prior_of(suspect), suspect).fitted(keys)


@dataclass(frozen=True)
class _PriorSetting:
    inquiry: Inquiry
    stated: Prior
    arm: str | None
    """None for every arm."""

    def set_to(self, prior: Prior) -> Hypothesis:
        outcome = _policy(self.inquiry).design.outcome
        where, said = f" on arm {self.arm}" if self.arm else "", _shown(self.stated)
        if outcome.arm_priors and not self.arm:
            where, said = " on every arm", f"otherwise for {', '.join(outcome.arm_priors)}"
            said = said if prior == self.stated else _shown(self.stated)
        text = f"a prior of {_shown(prior)}{where} where the design says {said}"
        return _run_with(self.inquiry, "wrong-prior", text, partial(self._applied, prior))

    def fitted(self, keys: list[str]) -> Iterator[Hypothesis]:
        """With these of its numbers fitted, and the others as stated."""

        def at(values: Floats) -> Hypothesis:
            changes = dict(zip(keys, values.tolist(), strict=True))
            return self.set_to(self.stated.model_copy(update=changes))

        values = np.array([getattr(self.stated, key) for key in keys], dtype=float)
        is_mean = np.array(keys) == "mean"
        least = np.where(is_mean, -np.inf, np.minimum(values / 100, 0.01))
        if _policy(self.inquiry).allocation.rule == "information":
            least[np.array(keys) == "shape"] = 1.001
        most = np.where(is_mean, np.inf, np.maximum(values * 100, 1e4))
        starts = [
            np.where(is_mean, mean, values * factor)
            for factor in (0.1, 0.3, 1.1, 3, 10)
            for mean in self._likely_means()
        ]
        return fitted(self.inquiry, at, np.unique(starts, axis=0), (least, most))

    def _likely_means(self) -> list[float]:
        if isinstance(self.stated, BetaPrior):
            return [0]
        values = self.inquiry.scope.trial.outcomes.value
        return [self.stated.mean, *np.quantile(np.append(values[~np.isnan(values)], 0), _QUANTILES)]

    def _applied(self, prior: Prior, policy: Policy) -> Policy:
        outcome = policy.design.outcome
        if type(outcome.prior_of(policy.design.arms[0])) is not type(prior):
            return policy
        if self.arm:
            return policy_with_outcome(policy, arm_priors=outcome.arm_priors | {self.arm: prior})
        return policy_with_outcome(policy, prior=prior, arm_priors={})


def policy_with_outcome(policy: Policy, **settings: object) -> Policy:
    """The same policy with other [outcome] settings, unvalidated."""
    outcome = policy.design.outcome.model_copy(update=settings)
    return Policy(policy.design.model_copy(update={"outcome": outcome}), policy.arms)


def _shown(setting: float | str | Prior) -> str:
    if isinstance(setting, str):
        return setting
    if isinstance(setting, float | int):
        return f"{setting:.9g}"
    return (
        "{ " + ", ".join(f"{key} = {_shown(value)}" for key, value in vars(setting).items()) + " }"
    )
