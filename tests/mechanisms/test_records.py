"""Auditing records made under a mechanism or from a list."""

import csv
import shutil
from random import Random

import pytest

from folders import design_of, hour
from trial_replay import InputError, audit, explain, import_folder, replay

BLOCKS = {"kind": "blocks", "sizes": [4]}
FAULTY_LOGS = {"min-range-tie-bug", "dbcd-rsihr-3arm-nonstandard"}
FORBIDDING_LOGS = ["big-stick", "blocks-fixed6", "blocks-random"]
FORBIDDING_LOGS += ["blocks-stratified", "maximal", "trippa-3arm", "erade-2arm", "dbcd-rsihr-2arm"]


def fixed(mechanism=BLOCKS, **top):
    return design_of(rule="fixed", top={"mechanism": mechanism} | top)


def blocks(count, seed=0):
    rng = Random(seed)
    return "".join("".join(rng.sample("AABB", 4)) for _ in range(count))


def rows_of(arms, **columns):
    return [{"participant": n, "arm": arm} | columns for n, arm in enumerate(arms, 1)]


def list_of(arms, **columns):
    return [{"position": n, "arm": arm} | columns for n, arm in enumerate(arms, 1)]


def test_the_logs_of_r_packages_give_their_answers(shared_data, tmp_path):
    results = {}
    for folder in sorted((shared_data / "mechanisms").iterdir()):
        import_folder(tmp_path / f"{folder.name}.db", folder)
        results[folder.name] = audit(tmp_path / f"{folder.name}.db")
    failed = {name: each for name, each in results.items() if each.verdict != "pass"}
    assert failed.keys() == FAULTY_LOGS
    assert all({each.check for each in result.findings} == {"q"} for result in failed.values())
    named = [one for each in failed["min-range-tie-bug"].findings for one in each.participants]
    assert named == ["P016", "P067", "P106", "P118"]


@pytest.mark.parametrize("name", FORBIDDING_LOGS)
def test_a_forbidden_arm_fails_each_log(shared_data, tmp_path, name):
    folder = shutil.copytree(shared_data / "mechanisms" / name, tmp_path / name)
    import_folder(tmp_path / "honest.db", folder)
    replayed = replay(tmp_path / "honest.db")
    row, arm = (each[-1] for each in (replayed.q == 0).nonzero())
    rows = list(csv.DictReader((folder / "assignments.csv").read_text().splitlines()))
    rows[row]["arm"] = replayed.trial.arms[arm]
    with (folder / "assignments.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0].keys(), *(each.values() for each in rows)])
    import_folder(tmp_path / "changed.db", folder)
    findings = audit(tmp_path / "changed.db").findings
    (finding,) = [each for each in findings if "q was 0" in each.summary]
    assert finding.participants[0] == rows[row]["participant"]


@pytest.mark.parametrize("columns", [{}, {"q": 0.5}, {"q_A": 0.5, "q_B": 0.5}])
def test_the_arms_are_the_evidence_where_the_record_has_the_target_or_nothing(ledger_of, columns):
    result = audit(ledger_of(fixed(), assignments=rows_of("AABBABBA", **columns)))
    assert (result.verdict, result.arms["A"].mean_target) == ("pass", 0.5)
    assert result.arms["A"].expected == pytest.approx(1 / 2 + 1 / 3 + 1 / 2 + 1 / 3 + 1 / 2 + 1)
    (finding,) = audit(ledger_of(fixed(), assignments=rows_of("AABBBBBA", **columns))).findings
    assert (finding.check, finding.participants) == ("assignment", ["7"])


def test_one_reading_of_q_must_fit_the_whole_file(ledger_of):
    q = [1 / 2, 1 / 3, 1, 1] + [1 / 2] * 4
    rows = [row | {"q": each} for row, each in zip(rows_of("AABBAABB"), q, strict=True)]
    assert audit(ledger_of(fixed(), assignments=rows)).checks["q"] == "failed"


def test_plain_draws_do_not_pass_for_a_biased_coin(ledger_of):
    rows = rows_of(Random(0).choices("AB", k=300))
    result = audit(ledger_of(fixed({"kind": "coin", "p": 0.75}), assignments=rows))
    assert result.checks["allocation"] == "failed"


def test_predictability_of_blocks_of_four(ledger_of):
    rows = rows_of("AABB" + "ABAB" + "ABBA" + "BBAA" + "BABA" + "BAAB")
    (figures,) = audit(ledger_of(fixed(), assignments=rows)).predictability
    assert (figures.forced, figures.by_chance) == pytest.approx((1 / 3, 1 / 2))
    assert (figures.guessed, figures.expected) == pytest.approx((17 / 24, 17 / 24))


def test_each_site_has_its_own_blocks(ledger_of):
    rows = [row | {"site": site} for row, site in zip(rows_of("AAAABBBB"), "xyxyxyxy", strict=True)]
    ledger = ledger_of(fixed(BLOCKS | {"within": ["site"]}, factors=["site"]), assignments=rows)
    assert audit(ledger).verdict == "pass"
    story = explain(ledger, "4")
    assert (story.target["A"], story.q["A"]) == pytest.approx((1 / 2, 1 / 3))
    assert story.steps[-1].how.endswith("earlier arms with site = y: A")
    assert audit(ledger_of(fixed(factors=["site"]), assignments=rows)).verdict == "fail"


def test_allocation_is_tested_within_a_factor(ledger_of):
    rng = Random(0)
    rows = [row | {"site": rng.choice("wxyz")} for row in rows_of(rng.choices("AB", k=200), q=0.5)]
    rows = [row | {"arm": "A"} if row["site"] == "y" else row for row in rows]
    (finding,) = audit(ledger_of(fixed({}, factors=["site"]), assignments=rows)).findings
    assert "with site = y" in finding.summary


@pytest.mark.parametrize(("order", "verdict"), [(False, "incomplete"), (True, "fail")])
def test_a_fault_that_rests_on_the_order_within_a_day_is_ambiguous(ledger_of, order, verdict):
    rows = rows_of("AAAABBBB", assigned_at=hour(0)[:10])
    rows = [row | {"order": row["participant"]} if order else row for row in rows]
    assert audit(ledger_of(fixed(), assignments=rows)).verdict == verdict


def test_blocks_can_be_assumed(ledger_of, cli):
    ledger = ledger_of(fixed({}), assignments=rows_of(blocks(30), q=0.5))
    assert "--assume mechanism.kind=blocks" in audit(ledger).ambiguous[0].summary
    shown = cli(
        "audit", ledger, "--assume", "mechanism.kind=blocks", "--assume", "mechanism.sizes=4"
    )
    assert (shown.exit_code, "mechanism.sizes=[4]" in shown.stdout) == (0, True)
    assert (
        audit(ledger, assume={"mechanism.kind": "blocks", "mechanism.sizes": [2]}).verdict == "fail"
    )
    with pytest.raises(InputError, match="the design declares sizes"):
        audit(ledger_of(fixed(), assignments=rows_of("AB")), assume={"mechanism.sizes": [2]})


LIST = "ABBA" + "BABA" + blocks(20)


@pytest.mark.parametrize("mechanism", [BLOCKS, {}])
def test_a_list_that_was_followed_passes_with_no_q(ledger_of, mechanism):
    result = audit(ledger_of(fixed(mechanism), assignments=rows_of(LIST[:30]), list=list_of(LIST)))
    assert result.verdict == "pass"


@pytest.mark.parametrize(
    ("given", "named", "words"),
    [
        (LIST[:5] + LIST[6:60], ["6"], "skipped"),
        (LIST[:5] + LIST[4:60], ["6"], "used again"),
        (LIST[:4] + "AB" + LIST[6:60], ["5"], "out of order"),
        (LIST[:4] + "A" + LIST[5:60], ["5"], "who got A where position 5 had B"),
        (LIST + "AB", ["89", "90"], "run out"),
    ],
)
def test_a_slip_from_the_list_names_the_participant(ledger_of, given, named, words):
    findings = audit(ledger_of(fixed(), assignments=rows_of(given), list=list_of(LIST))).findings
    (finding,) = [each for each in findings if each.check == "assignment"]
    assert (finding.participants, words in finding.summary) == (named, True)


def test_the_unused_part_of_a_list_is_checked_too(ledger_of):
    ledger = ledger_of(fixed(), assignments=rows_of("ABBA"), list=list_of("ABBA" + "AAAB"))
    (finding,) = audit(ledger).findings
    assert finding.summary.endswith("forbids there: position 7.")
    assert (finding.sources[0].file, finding.sources[0].rows) == ("list.csv", [(8, 8)])


def test_each_stratum_has_its_own_list(ledger_of):
    entries = list_of("ABBA", stratum="x") + list_of("BBAA", stratum="y")
    rows = [row | {"stratum": each} for row, each in zip(rows_of("BABBA"), "yxyxy", strict=True)]
    design = fixed(strata=["x", "y"])
    assert audit(ledger_of(design, assignments=rows, list=entries)).verdict == "pass"
    rows[0]["stratum"] = "x"
    assert audit(ledger_of(design, assignments=rows, list=entries)).verdict == "fail"


def adaptive(mechanism, when, draws):
    top = {"mechanism": mechanism, "updates": {"when": when}, "records": {"draws": draws}}
    return design_of(top=top)


def with_q(arms, q_a):
    return [row | {"q_A": q, "q_B": 1 - q} for row, q in zip(rows_of(arms), q_a, strict=True)]


@pytest.mark.parametrize(("draws", "verdict"), [(1000, "passed"), ("exact", "failed")])
def test_blocks_may_restart_at_each_update_whose_target_is_unsure(ledger_of, draws, verdict):
    # With no outcomes π is a half. Blocks carry on at the first update, and restart at the second.
    q = [1 / 2, 1 / 3, 1 / 2, 1, 1 / 2, 1 / 3, 1 / 2, 1 / 3, 1 / 2]
    rows = with_q("ABB" + "AAB" + "ABA", q)
    assert audit(ledger_of(adaptive(BLOCKS, 3, draws), assignments=rows)).checks["q"] == verdict


@pytest.mark.parametrize(("last", "verdict"), [(2.04 / 3, "passed"), (0.6, "failed")])
def test_an_urn_may_carry_on_where_the_draws_came_out_the_same(ledger_of, last, verdict):
    design = adaptive({"kind": "mass-weighted", "alpha": 3}, "continuous", 1000)
    rows = with_q("AABA", [0.5, 0.49, 0.51, last])
    assert audit(ledger_of(design, assignments=rows)).checks["q"] == verdict


def test_an_urn_does_not_restart_at_every_participant(ledger_of):
    design = adaptive({"kind": "mass-weighted", "alpha": 2}, "continuous", "exact")
    result = audit(ledger_of(design, assignments=rows_of("AAAA", q_A=0.5, q_B=0.5)))
    assert result.checks["assignment"] == "failed"


def test_the_rounding_of_an_exact_target_excuses_no_block(ledger_of):
    design = adaptive(BLOCKS, 50, "exact")
    (finding,) = audit(ledger_of(design, assignments=rows_of("AAAB", q_A=0.5, q_B=0.5))).findings
    assert (finding.check, finding.participants) == ("assignment", ["3"])


def test_a_voided_assignment_keeps_its_place_in_its_block(ledger_of, cli):
    ledger = ledger_of(fixed(), assignments=rows_of("AABBABBA"))
    assert cli("void", ledger, "2", "--reason", "not eligible").exit_code == 0
    assert audit(ledger).verdict == "pass"
    assert replay(ledger).q[2].tolist() == [0, 1]


def test_blocks_start_afresh_around_a_participant_with_fewer_arms(ledger_of):
    design = design_of("ABC", rule="fixed", top={"mechanism": {"kind": "blocks", "sizes": [3]}})
    rows = rows_of("AAABC")
    rows[1]["eligible"] = "A|B"
    ledger = ledger_of(design, assignments=rows)
    assert audit(ledger).findings == []
    assert replay(ledger).q[:, 0] == pytest.approx([1 / 3, 1 / 2, 1 / 3, 0, 0])


def test_a_truncated_pi_does_not_move_the_target_of_blocks(ledger_of):
    # One success on A, and then one block of three: π and the target are ⅔, with two places for A.
    design = adaptive({"kind": "blocks", "sizes": [3]}, [1], "exact")
    cells = [(0.66, 0.33), (0.5, 0.5), (0, 1)]
    rows = [{"participant": 0, "arm": "A", "outcome": 1, "q_A": 0.5, "q_B": 0.5}]
    rows += [
        row | {"pi_A": 0.66, "pi_B": 0.33, "q_A": a, "q_B": b}
        for row, (a, b) in zip(rows_of("AAB"), cells, strict=True)
    ]
    assert audit(ledger_of(design, assignments=rows)).checks["q"] == "passed"


def test_a_list_may_go_on_from_later_entries_after_an_amendment(ledger_of):
    amended = design_of("ABC", rule="fixed", top={"mechanism": {"kind": "blocks", "sizes": [3]}})
    tables = {"amendments": f"effective_at,design,reason {hour(6.5)},amended.toml,more"}
    tables |= {"amended": amended, "list": list_of(LIST[:20] + "CABBCAACB")}
    for given, verdict in (("CABBCAA", "pass"), ("CABBCAB", "fail")):
        rows = [
            row | {"assigned_at": hour(row["participant"])} for row in rows_of(LIST[:6] + given)
        ]
        assert audit(ledger_of(fixed(), assignments=rows, **tables)).verdict == verdict


@pytest.mark.parametrize(("given", "verdict"), [("AABBAABB", "incomplete"), ("AAABAABB", "fail")])
def test_rows_sorted_within_a_day_may_still_follow_the_list(ledger_of, given, verdict):
    rows = [row | {"assigned_at": hour(n // 4 * 24)[:10]} for n, row in enumerate(rows_of(given))]
    assert audit(ledger_of(fixed(), assignments=rows, list=list_of(LIST))).verdict == verdict


@pytest.mark.parametrize(
    ("given", "verdict"), [("AABAB", "incomplete"), ("AABBB", "incomplete"), ("AAAAB", "fail")]
)
def test_passing_over_entries_for_a_closed_arm_is_ambiguous(ledger_of, given, verdict):
    rows = rows_of(given)
    rows[1]["eligible"] = "A"
    assert audit(ledger_of(fixed(), assignments=rows, list=list_of(LIST))).verdict == verdict


def test_an_order_of_arrival_does_not_order_kits_drawn_on_one_day(ledger_of):
    rows = rows_of("AAAABBBB", drawn_at=hour(0)[:10])
    rows = [row | {"order": n, "assigned_at": hour(24 + n)} for n, row in enumerate(rows, 1)]
    assert audit(ledger_of(fixed(), assignments=rows)).verdict == "incomplete"


def test_smaller_blocks_at_one_site_fail(ledger_of):
    rng = Random(0)
    pairs = "".join(rng.choice(["AB", "BA"]) for _ in range(80))
    rows = [
        row
        for pair in zip(rows_of(pairs, site="x"), rows_of(blocks(40), site="y"), strict=True)
        for row in pair
    ]
    rows = [row | {"participant": n} for n, row in enumerate(rows)]
    design = fixed(BLOCKS | {"within": ["site"]}, factors=["site"])
    (found,) = audit(ledger_of(design, assignments=rows)).findings
    assert "with site = x" in found.summary


def test_one_site_that_never_varies_its_block_size(ledger_of):
    rng, rows = Random(0), []
    for site, sizes in (("x", [4] * 30), ("y", [4, 6] * 15), ("z", [6, 4, 6] * 10)):
        for number, size in enumerate(sizes):
            arms = rng.sample("AB" * (size // 2), size)
            rows += rows_of(arms, site=site, block=f"{site}{number}", block_size=size)
    rows = [row | {"participant": n} for n, row in enumerate(rows)]
    design = fixed({"kind": "blocks", "sizes": [4, 6], "within": ["site"]}, factors=["site"])
    (found,) = audit(ledger_of(design, assignments=rows)).findings
    assert "120 assignments" in found.summary
    assert "30 of size 4, 0 of size 6" in found.summary


@pytest.mark.parametrize(("ties", "verdict"), [("drawn", "pass"), ("A", "fail"), ("AB", "fail")])
def test_ties_must_be_broken_at_random(ledger_of, ties, verdict):
    rng, lead, arms, turn = Random(0), 0, [], 0
    for _ in range(200):
        if lead:
            behind, ahead = "BA" if lead > 0 else "AB"
            arms.append(behind if rng.random() < 2 / 3 else ahead)
        else:
            arms.append(rng.choice("AB") if ties == "drawn" else ties[turn % len(ties)])
            turn += 1
        lead += 1 if arms[-1] == "A" else -1
    ledger = ledger_of(fixed({"kind": "coin", "p": 2 / 3}), assignments=rows_of(arms))
    assert audit(ledger).verdict == verdict


def test_arms_that_are_not_the_lists_at_all_are_not_called_slips(ledger_of):
    listed = blocks(30)
    opposite = listed.translate(str.maketrans("AB", "BA"))
    ledger = ledger_of(fixed(), assignments=rows_of(opposite[:80]), list=list_of(listed))
    (found,) = audit(ledger).findings
    assert found.summary.startswith("80 assignments did not take the next entry of the list. ")


def test_blocks_may_restart_at_an_update_in_burn_in(ledger_of):
    top = {"mechanism": BLOCKS, "updates": {"when": "recorded"}}
    rows = rows_of("ABBAAA" + "AABBBA")
    rows = [row | {"assigned_at": hour(n)} for n, row in enumerate(rows)]
    updates = [{"update": "U1", "data_cutoff": hour(5.4), "effective_at": hour(5.5)}]
    ledger = ledger_of(design_of(burn_in=20, top=top), assignments=rows, updates=updates)
    assert audit(ledger).findings == []
