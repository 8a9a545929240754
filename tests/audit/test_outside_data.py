"""Trials that other people ran or simulated."""

import shutil

import numpy as np
import pytest

from conftest import ROOT
from trial_replay import audit, import_folder, replay

HONEST = [
    "arm_dropping",
    "fixed_control",
    "min_probs",
    "outcome_lag",
    "soften_half",
    "thompson_3arm",
]


@pytest.fixture
def audited(shared_data, tmp_path):
    def run(name, *edits):
        folder = shutil.copytree(
            shared_data / "adaptr" / name, tmp_path / name, copy_function=shutil.copyfile
        )
        for file, old, new in edits:
            text = (folder / file).read_text()
            assert old in text
            (folder / file).write_text(text.replace(old, new))
        import_folder(tmp_path / "ledger", folder)
        return audit(tmp_path / "ledger")

    return run


@pytest.mark.parametrize("name", HONEST)
def test_adaptr_trials_pass(audited, name):
    result = audited(name)
    assert result.verdict == "pass"
    assert {result.checks[check] for check in ("history", "pi", "q", "allocation")} == {"passed"}


def test_adaptr_breaches_its_own_cap(audited):
    (finding,) = audited("limits_breached").findings
    assert (finding.check, finding.updates, len(finding.participants)) == (
        "limits",
        ["U4", "U5", "U6"],
        150,
    )


@pytest.mark.parametrize(
    ("name", "edit", "check", "cause"),
    [
        ("soften_half", ("design.toml", "gamma = 0.5", "gamma = 1"), "q", "wrong-gamma"),
        (
            "thompson_3arm",
            ("design.toml", "burn_in = 20", "burn_in = 20\nepsilon = 0.1"),
            "q",
            "wrong-epsilon",
        ),
        ("thompson_3arm", ("design.toml", '"higher"', '"lower"'), "pi", "flipped-outcome"),
        ("thompson_3arm", ("outcomes.csv", "P0002,0", "P0002,1"), "history", "flipped-outcome"),
        (
            "thompson_3arm",
            ("updates.csv", "pi_A,pi_B,pi_C,q_A,q_B", "pi_B,pi_A,pi_C,q_B,q_A"),
            "pi",
            "swapped-arms",
        ),
        (
            "thompson_3arm",
            ("assignments.csv", "08:00:00,C,U14", "08:00:00,C,U13"),
            "update",
            "superseded-update",
        ),
        ("thompson_3arm", ("updates.csv", "0.2012,0.7504", "0.2012,0.9504"), "simplex", None),
        (
            "arm_dropping",
            ("design.toml", "inferiority = 0.01", "inferiority = 0.001"),
            "stopping",
            None,
        ),
        (
            "arm_dropping",
            ("design.toml", "inferiority = 0.01", "inferiority = 0.02"),
            "stopping",
            None,
        ),
        (
            "arm_dropping",
            ("design.toml", "superiority = 0.99", "superiority = 0.95"),
            "stopping",
            None,
        ),
        (
            "arm_dropping",
            ("assignments.csv", "09-14T08:00:00,D", "09-14T08:00:00,A"),
            "assignment",
            None,
        ),
        ("soften_half", ("design.toml", '"recorded"', "60"), "update", None),
    ],
)
def test_one_edit_gives_one_finding(audited, name, edit, check, cause):
    findings = [
        each for each in audited(name, edit).findings if each.check != "allocation" or not cause
    ]
    assert [each.check for each in findings] == [check]
    assert cause is None or cause in findings[0].causes


def test_recorded_updates_may_keep_to_a_count_schedule(audited):
    assert audited("soften_half", ("design.toml", '"recorded"', "50")).verdict == "pass"


def test_undeclared_draws_are_ambiguous_and_the_key_is_named(audited):
    result = audited("soften_half", ("design.toml", "draws = 5000", ""))
    assert (result.verdict, result.checks["pi"], result.checks["q"]) == (
        "incomplete",
        "ambiguous",
        "passed",
    )
    assert "[records] draws" in result.ambiguous[0].summary


def test_ecmo(tmp_path):
    import_folder(tmp_path / "ledger", ROOT / "examples" / "ecmo")
    assert replay(tmp_path / "ledger").q[:, 1] == pytest.approx([n / (n + 1) for n in range(1, 13)])
    result = audit(tmp_path / "ledger")
    assert (result.verdict, result.findings, result.ambiguous) == ("incomplete", [], [])
    assert (round(result.arms["ECMO"].expected, 2), result.arms["ECMO"].assigned) == (9.82, 11)


def test_kasy_and_sautmann(shared_data, tmp_path):
    (mapping,) = ROOT.glob("tests/**/kasy*.toml")
    import_folder(tmp_path / "ledger", shared_data / "kasy-sautmann", mapping=mapping)
    replayed, result = replay(tmp_path / "ledger"), audit(tmp_path / "ledger")
    counts = np.eye(6)[replayed.trial.decisions.arm].reshape(14, 600, 6).sum(1)
    assert np.abs(counts - 600 * replayed.q[::600]).max() < 2.6
    final = [arm.pi for arm in result.arms.values()]
    assert final == pytest.approx([0.006, 0.777, 0.132, 0.009, 0.021, 0.056], abs=2e-3)
    assert (result.verdict, result.findings) == ("incomplete", [])


def test_the_demo_finds_its_planted_fault(tmp_path):
    import_folder(tmp_path / "ledger", ROOT / "examples" / "simulated")
    (finding,) = audit(tmp_path / "ledger").findings
    assert finding.explanations[0] == "consistent with data 8 days stale"
    assert finding.participants == [f"S{number:04}" for number in range(351, 501)]
    assert finding.sources[0].rows == [(352, 501)]


WENT_WRONG = {
    "fail": "pi-zero-hides-rule stop-hidden-by-rounding decimals-1 arm-follows-stratum alternating "
    "double-counted variance-over-n superseded-untimed draws-1 update-draws-override n2N-mixed",
    "incomplete": "stop-takes-effect-late cutoff-frozen updates-never outcomes-withheld no-outcomes "
    "order-gaps eligible-forced over-enrolled amendment-drops-stopping amendment-flips-better "
    "external-flipped",
}
WERE_HONEST = {
    "pass": "sig3 burnin-033 float-noise single-precision remainder-in-last stopped-None drop-zeros "
    "column-added",
    "incomplete": "midnight-times reimport-edited-outcome blocks-undeclared",
}


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        (name, verdict)
        for verdict, names in [*WENT_WRONG.items(), *WERE_HONEST.items()]
        for name in names.split()
    ],
)
def test_records_that_test_the_verdict(shared_data, tmp_path, name, verdict):
    for design in sorted((shared_data / "faults" / name).rglob("design.toml"), key=str):
        import_folder(tmp_path / "ledger", design.parent)
    result = audit(tmp_path / "ledger")
    assert result.verdict == verdict
    if name in ("double-counted", "variance-over-n"):
        assert [each.causes for each in result.findings] == [[name] * (name == "double-counted")]
    if name == "blocks-undeclared":
        assert "blocks of 4" in result.ambiguous[0].summary
