"""Hypotheses that the system ran with other settings than the design's, with the fitted values."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trial_ledger.design import BetaPrior, Prior
from trial_replay.auditing.diagnosis.fitting import fitted, round_or_fitted
from trial_replay.auditing.diagnosis.hypothesis import Hypothesis, Inquiry, recomputed
from trial_replay.auditing.tolerance import HISTORY, Q
from trial_replay.numerics.arrays import Floats
from trial_replay.rules import Policy

_NO_CONSTRAINTS = dict.fromkeys(("control_share", "suspend_below", "floor", "cap"))
_TEXTBOOK_PRIORS = (BetaPrior(alpha=1, beta=1), BetaPrior(alpha=0.5, beta=0.5))
_USUAL_GAMMAS = (0.1, 0.2, 0.3, 0.5, 0.75, 1.5, 2, 3, 5)
_USUAL_EPSILONS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.5)
_QUANTILES = (0.15, 0.5, 0.85)
_PLAUSIBLE_GAMMAS, _MOST_PLAUSIBLE_EPSILON, _MOST_PLAUSIBLE_WEIGHT = (0.05, 10), 0.5, 50
Setting = float | str | Prior


def _run_with(
    inquiry: Inquiry,
    cause: str,
    text: str,
    change: Callable[[Policy], Policy],
    *,
    far_fetched: bool = False,
) -> Hypothesis:
    policies = [change(policy) for policy in inquiry.context.replay.policies]
    hypothesis = recomputed(cause, text, lambda account: replace(account, policies=policies))
    return replace(hypothesis, only_q=cause != "wrong-prior", far_fetched=far_fetched)


def _policies(inquiry: Inquiry) -> list[Policy]:
    """The designs that the probes fell under, the commonest first."""
    versions = Counter(inquiry.context.cuts.version[inquiry.probes].tolist())
    return [inquiry.context.replay.policies[version] for version, _ in versions.most_common()]


def _against(setting: Setting, stated: Iterable[tuple[Setting, str]]) -> str:
    """'where the design says …', with each stated value that differs and what it is stated for."""
    others = dict.fromkeys(_shown(value) + where for value, where in stated if value != setting)
    return f"where the design says {' or '.join(others)}"


def wrong_gamma(inquiry: Inquiry) -> Iterator[Hypothesis]:
    def with_gamma(gamma: float | str) -> Hypothesis:
        stated = ((each.allocation.gamma, "") for each in policies if each.rule.takes_gamma)
        least, most = _PLAUSIBLE_GAMMAS
        return _run_with(
            inquiry,
            "wrong-gamma",
            f"γ = {_shown(gamma)} {_against(gamma, stated)}",
            lambda each: each.changed(gamma=gamma) if each.rule.takes_gamma else each,
            far_fetched=not isinstance(gamma, str) and (0 < gamma < least or gamma > most),
        )

    def without_rule(each: Policy) -> Policy:
        return each.changed(rule="power", gamma=1.0, epsilon=0.0, **_NO_CONSTRAINTS)

    policies = _policies(inquiry)
    if inquiry.link is not Q:
        return
    if policies[0].rule.takes_gamma:
        yield from map(with_gamma, (1.0, 0.0))
        if all(each.design.planned_size for each in inquiry.context.replay.policies):
            yield with_gamma("n/2N")
        yield from round_or_fitted(inquiry, with_gamma, _USUAL_GAMMAS, (1e-3, 100))
    yield _run_with(inquiry, "wrong-gamma", "π used as q", without_rule)


def wrong_epsilon(inquiry: Inquiry) -> Iterator[Hypothesis]:
    def with_epsilon(epsilon: float) -> Hypothesis:
        stated = ((each.allocation.epsilon, "") for each in _policies(inquiry))
        return _run_with(
            inquiry,
            "wrong-epsilon",
            f"ε = {_shown(epsilon)} {_against(epsilon, stated)}",
            lambda each: each.changed(epsilon=epsilon),
            far_fetched=epsilon > _MOST_PLAUSIBLE_EPSILON,
        )

    if inquiry.link is Q:
        yield with_epsilon(0.0)
        yield from round_or_fitted(inquiry, with_epsilon, _USUAL_EPSILONS, (1e-4, 1))


def wrong_prior(inquiry: Inquiry) -> Iterator[Hypothesis]:
    design = _policies(inquiry)[0].design
    if inquiry.link is HISTORY or design.outcome.model == "external":
        return
    shared = _PriorSetting(inquiry, design.outcome.prior_of(design.arms[-1]), None)
    if design.outcome.arm_priors and design.outcome.prior:
        yield shared.set_to(design.outcome.prior)
    if design.outcome.model == "binary":
        yield from map(shared.set_to, _TEXTBOOK_PRIORS)
    keys = list(vars(shared.stated))
    together = list(shared.fitted(keys))
    suspect = inquiry.context.trial.arms[inquiry.suspect_arms[0]]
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
        """The hypothesis that the system used this prior."""
        designs = [policy.design for policy in _policies(self.inquiry)]
        stated = [
            (each.outcome.prior_of(arm), f" for {arm}" * (arm in each.outcome.arm_priors))
            for each in designs
            for arm in each.arms
            if self.arm in (None, arm)
        ]
        where = " on every arm" * any(each.outcome.arm_priors for each in designs)
        where = f" on arm {self.arm}" if self.arm else where
        text = f"a prior of {_shown(prior)}{where} {_against(prior, stated)}"
        sd = designs[0].outcome.sd
        heavy = _weight(prior, sd) > max(_MOST_PLAUSIBLE_WEIGHT, 5 * _weight(self.stated, sd))
        change = partial(self._applied, prior)
        return _run_with(self.inquiry, "wrong-prior", text, change, far_fetched=heavy)

    def fitted(self, keys: list[str]) -> Iterator[Hypothesis]:
        """With these of its numbers fitted, and the others as stated."""

        def at(values: Floats) -> Hypothesis:
            changes = dict(zip(keys, values.tolist(), strict=True))
            return self.set_to(self.stated.model_copy(update=changes))

        values = np.array([getattr(self.stated, key) for key in keys], dtype=float)
        is_mean = np.array(keys) == "mean"
        least = np.where(is_mean, -np.inf, np.minimum(values / 100, 0.01))
        if _policies(self.inquiry)[0].allocation.rule == "information":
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
        values = self.inquiry.context.trial.outcomes.value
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


def _weight(prior: Prior, sd: float | None) -> float:
    """How many outcomes a prior is worth. `sd` is that of an outcome, if it is known."""
    numbers: dict[str, float] = vars(prior)
    if isinstance(prior, BetaPrior):
        return prior.alpha + prior.beta
    return (sd / numbers["sd"]) ** 2 if sd else max(numbers["n"], 2 * numbers["shape"])


def _shown(setting: Setting) -> str:
    """In full, so that two settings that differ never print alike."""
    if isinstance(setting, str):
        return setting
    if isinstance(setting, float | int):
        return repr(float(setting)).removesuffix(".0")
    return (
        "{ " + ", ".join(f"{key} = {_shown(value)}" for key, value in vars(setting).items()) + " }"
    )
