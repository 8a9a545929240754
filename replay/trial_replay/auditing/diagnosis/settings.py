"""Hypotheses that the system ran with other settings than the design's, with the fitted values."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trial_ledger.documents import Strict
from trial_replay.auditing.diagnosis.fitting import fitted, round_or_fitted
from trial_replay.auditing.diagnosis.hypothesis import Hypothesis, Inquiry, recomputed
from trial_replay.auditing.tolerance import HISTORY, Q
from trial_replay.designs.compiled import CompiledDesign
from trial_replay.models import ModelWithPriors
from trial_replay.numerics.arrays import Floats
from trial_replay.rules.power import Power

_NO_CONSTRAINTS = dict.fromkeys(("control_share", "suspend_below", "floor", "cap"))
_USUAL_GAMMAS = (0.1, 0.2, 0.3, 0.5, 0.75, 1.5, 2, 3, 5)
_USUAL_EPSILONS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.5)
_QUANTILES = (0.15, 0.5, 0.85)
_PLAUSIBLE_GAMMAS, _MOST_PLAUSIBLE_EPSILON, _MOST_PLAUSIBLE_WEIGHT = (0.05, 10), 0.5, 50
Prior = Strict
Setting = float | str | Prior


def _run_with(
    inquiry: Inquiry,
    cause: str,
    text: str,
    change: Callable[[CompiledDesign], CompiledDesign],
    *,
    far_fetched: bool = False,
) -> Hypothesis:
    designs = [change(compiled) for compiled in inquiry.context.replay.designs]
    hypothesis = recomputed(cause, text, lambda account: replace(account, designs=designs))
    return replace(hypothesis, only_q=cause != "wrong-prior", far_fetched=far_fetched)


def _designs_in_force(inquiry: Inquiry) -> list[CompiledDesign]:
    """The designs that the probes fell under, the commonest first."""
    versions = Counter(inquiry.context.cuts.version[inquiry.probes].tolist())
    return [inquiry.context.replay.designs[version] for version, _ in versions.most_common()]


def _against(setting: Setting, stated: Iterable[tuple[Setting, str]]) -> str:
    """'where the design says …', with each stated value that differs and what it is stated for."""
    others = dict.fromkeys(_shown(value) + where for value, where in stated if value != setting)
    return f"where the design says {' or '.join(others)}"


def wrong_gamma(inquiry: Inquiry) -> Iterator[Hypothesis]:
    def with_gamma(gamma: float | str) -> Hypothesis:
        stated = ((each.allocation.gamma, "") for each in designs if each.rule.takes_gamma)
        least, most = _PLAUSIBLE_GAMMAS
        return _run_with(
            inquiry,
            "wrong-gamma",
            f"γ = {_shown(gamma)} {_against(gamma, stated)}",
            lambda each: each.with_allocation(gamma=gamma) if each.rule.takes_gamma else each,
            far_fetched=not isinstance(gamma, str) and (0 < gamma < least or gamma > most),
        )

    def without_rule(each: CompiledDesign) -> CompiledDesign:
        return each.replacing(rule=Power()).with_allocation(
            gamma=1.0, epsilon=0.0, **_NO_CONSTRAINTS
        )

    designs = _designs_in_force(inquiry)
    if inquiry.link is not Q:
        return
    if designs[0].rule.takes_gamma:
        yield from map(with_gamma, (1.0, 0.0))
        if all(each.stated.planned_size for each in inquiry.context.replay.designs):
            yield with_gamma("n/2N")
        yield from round_or_fitted(inquiry, with_gamma, _USUAL_GAMMAS, (1e-3, 100))
    yield _run_with(inquiry, "wrong-gamma", "π used as q", without_rule)


def wrong_epsilon(inquiry: Inquiry) -> Iterator[Hypothesis]:
    def with_epsilon(epsilon: float) -> Hypothesis:
        stated = ((each.allocation.epsilon, "") for each in _designs_in_force(inquiry))
        return _run_with(
            inquiry,
            "wrong-epsilon",
            f"ε = {_shown(epsilon)} {_against(epsilon, stated)}",
            lambda each: each.with_allocation(epsilon=epsilon),
            far_fetched=epsilon > _MOST_PLAUSIBLE_EPSILON,
        )

    if inquiry.link is Q:
        yield with_epsilon(0.0)
        yield from round_or_fitted(inquiry, with_epsilon, _USUAL_EPSILONS, (1e-4, 1))


def wrong_prior(inquiry: Inquiry) -> Iterator[Hypothesis]:
    """Hypotheses of another prior: a textbook one, or one fitted for every arm or for a single arm."""
    design, model = _designs_in_force(inquiry)[0].stated, _designs_in_force(inquiry)[0].model
    if inquiry.link is HISTORY or not isinstance(model, ModelWithPriors):
        return
    shared = _PriorSetting(inquiry, model, model.prior_of(design.arms[-1]), None)
    if model.arm_priors and model.prior:
        yield shared.set_to(model.prior)
    yield from map(shared.set_to, model.textbook_priors)
    keys = list(vars(shared.stated))
    together = list(shared.fitted(keys))
    suspect = inquiry.context.trial.arms[inquiry.suspect_arms[0]]
    if together:
        # One mistyped number is the simpler story, and a few rows may be enough to tell it.
        for key in keys:
            yield from shared.fitted([key])
        yield from together
    elif suspect in design.arms:
        yield from _PriorSetting(inquiry, model, model.prior_of(suspect), suspect).fitted(keys)


@dataclass(frozen=True)
class _PriorSetting:
    inquiry: Inquiry
    model: ModelWithPriors
    stated: Prior

    arm: str | None
    """None for every arm."""

    def set_to(self, prior: Prior) -> Hypothesis:
        """The hypothesis that the system used this prior."""
        used = [(each.model, each.stated.arms) for each in _designs_in_force(self.inquiry)]
        stated = [
            (model.prior_of(arm), f" for {arm}" * (arm in model.arm_priors))
            for model, arms in used
            for arm in arms
            if self.arm in (None, arm) and isinstance(model, ModelWithPriors)
        ]
        where = f" on arm {self.arm}" if self.arm else " on every arm" * bool(self.model.arm_priors)
        text = f"a prior of {_shown(prior)}{where} {_against(prior, stated)}"
        weight, usual = map(self.model.prior_weight, (prior, self.stated))
        heavy = weight > max(_MOST_PLAUSIBLE_WEIGHT, 5 * usual)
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
        if _designs_in_force(self.inquiry)[0].rule.uses_data:  # It may need a finite variance.
            least[np.array(keys) == "shape"] = 1.001
        most = np.where(is_mean, np.inf, np.maximum(values * 100, 1e4))
        starts = [
            np.where(is_mean, mean, values * factor)
            for factor in (0.1, 0.3, 1.1, 3, 10)
            for mean in self._likely_means()
        ]
        return fitted(self.inquiry, at, np.unique(starts, axis=0), (least, most))

    def _likely_means(self) -> list[float]:
        if "mean" not in vars(self.stated):
            return [0]
        values = self.inquiry.context.trial.outcomes.value
        return [
            vars(self.stated)["mean"],
            *np.quantile(np.append(values[~np.isnan(values)], 0), _QUANTILES),
        ]

    def _applied(self, prior: Prior, compiled: CompiledDesign) -> CompiledDesign:
        model = compiled.model
        if not isinstance(model, ModelWithPriors) or type(model.prior_of("")) is not type(prior):
            return compiled
        own: dict[str, object] = (
            {"arm_priors": model.arm_priors | {self.arm: prior}} if self.arm else {}
        )
        return compiled.replacing(
            model=model.model_copy(update=own or {"prior": prior, "arm_priors": {}})
        )


def _shown(setting: Setting) -> str:
    """In full, so that two settings that differ never print alike."""
    if isinstance(setting, str):
        return setting
    if isinstance(setting, float | int):
        return repr(float(setting)).removesuffix(".0")
    return (
        "{ " + ", ".join(f"{key} = {_shown(value)}" for key, value in vars(setting).items()) + " }"
    )
