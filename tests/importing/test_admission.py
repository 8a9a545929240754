import pytest

from trial_ledger.admission import Admission, AdmissionError
from trial_ledger.design import Design
from trial_ledger.events import (
    Amendment,
    Assignment,
    Commitment,
    Decision,
    Import,
    Opening,
    Outcome,
    Update,
    Void,
)
from trial_replay.designs import outcome_check

DAY = "2024-01-01"


def design(**changes):
    outcome = {"model": "binary", "better": "higher"}
    plain = {"trial": "T", "arms": ["A", "B"], "outcome": outcome, "allocation": {"rule": "power"}}
    return Design.model_validate(plain | changes)


def amended(effective_at=DAY, **changes):
    return Amendment(effective_at=effective_at, design=design(**changes), reason="why")


def assigned(**fields):
    return Assignment(**{"participant": "1", "arm": "A"} | fields)


def updated(**fields):
    return Update(update="U", data_cutoff=DAY, effective_at=DAY, **fields)


OPEN = Opening(design=design())
RECORDED = Opening(design=design(updates={"when": "recorded"}, strata=["x", "y"]))
LIVE = Commitment(commitment="0" * 64)
DRAWN = Decision(number=1, u=0.5, design=1, active=["A"], n={}, sum={})
PARIS = Import(files=[], timezone="Europe/Paris")


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize(
    ("field", "events"),
    [
        ("type", [assigned()]),
        ("type", [OPEN, OPEN]),
        ("arm", [OPEN, assigned(arm="C")]),
        ("eligible", [OPEN, assigned(eligible=["C"])]),
        ("q", [OPEN, assigned(q={"C": 1})]),
        ("stratum", [OPEN, assigned(stratum="x")]),
        ("stratum", [RECORDED, assigned()]),
        ("update", [RECORDED, assigned(stratum="x", update="U")]),
        ("update", [OPEN, updated()]),
        ("update", [RECORDED, updated(draws=5), updated(draws=6)]),
        ("n", [RECORDED, updated(n={"C": 1})]),
        ("participant", [OPEN, Outcome(participant="1", value=1)]),
        ("participant", [OPEN, Void(participant="1", effective_at=DAY, reason="why")]),
        ("outcome", [OPEN, assigned(), Outcome(participant="1", value=0.5)]),
        ("trial", [OPEN, amended(trial="U")]),
        ("outcome.model", [OPEN, amended(outcome={"model": "external", "better": "higher"})]),
        ("arms", [OPEN, amended(arms=[str(number) for number in range(256)])]),
        ("effective_at", [OPEN, LIVE, amended("2999-01-01T00:00Z")]),
        ("order", [OPEN, assigned(order=1), assigned()]),
        ("order", [OPEN, assigned(), assigned(order=1)]),
        ("participant", [OPEN, assigned(decision=DRAWN), assigned()]),
        ("participant", [OPEN, assigned(), assigned(decision=DRAWN)]),
        ("assigned_at", [OPEN, amended(), assigned(assigned_at=f"{DAY}T10:00Z")]),
        ("timezone", [OPEN, PARIS, Import(files=[], timezone="UTC")]),
    ],
)
def test_the_last_event_is_refused(field, events, stored):
    admission = Admission(outcome_check)
    for event in events[:-1]:
        (admission.note if stored else admission.admit)(event)
    with pytest.raises(AdmissionError) as caught:
        admission.admit(events[-1])
    assert caught.value.field == field


@pytest.mark.parametrize(
    "events",
    [
        [OPEN, amended(arms=["B", "C"]), assigned(arm="A"), assigned(arm="C")],
        [OPEN, amended(strata=["x"]), assigned(), assigned(stratum="x")],
        [OPEN, amended("2999-01-01"), assigned()],
        [OPEN, LIVE, amended(), assigned(decision=DRAWN)],
        [OPEN, PARIS, amended(), assigned(assigned_at=f"{DAY}T10:00Z")],
        [RECORDED, updated(stratum="x"), updated(stratum="y"), assigned(stratum="x", update="U")],
    ],
)
def test_all_are_admitted(events):
    admission = Admission(outcome_check)
    for event in events:
        admission.admit(event)
    assert list(admission.participants) == ["1"]
