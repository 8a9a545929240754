"""Factors, blocks and times of drawing in the assignments."""

import json
from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.importing.conftest import DESIGN
from trial_ledger.errors import InputError
from trial_ledger.importing import levels
from trial_ledger.listing import describe
from trial_replay.history.load import load
from trial_replay.intake import append_events

BLOCKS = DESIGN.replace("power", "fixed") + '[mechanism]\nkind = "blocks"\nsizes = [2]\n'
AMENDED = "effective_at,design,reason\n2024-02-01,new.toml,balance\n"


def having(*factors, design=DESIGN):
    return f"factors = {json.dumps(factors)}\n{design}"


def append(study, *lines):
    return append_events(study.ledger, BytesIO("\n".join(map(json.dumps, lines)).encode()))


def assigned(participant, **fields):
    return {"type": "assignment", "participant": participant, "arm": "A"} | fields


def test_the_columns_are_stored_and_logged(trial):
    rows = "participant,arm,site,AGE_GROUP,sex,Drawn At,block,block size\n"
    rows += "1,A,007,< 65,F,31 Jan 2024,4.0,2\n"
    design = having("site", "Sex", "age group", design=BLOCKS)
    [event] = trial(design_toml=design, assignments_csv=rows).events("assignment")
    assert list(event.factors.items()) == [("Sex", "F"), ("age group", "< 65"), ("site", "007")]
    assert describe(event).endswith("site = 007, block 4, block size 2, drawn 2024-01-31")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("site\n1,A,x\n2,B,", "assignments.csv, row 3, column site is empty"),
        ("Site\n1,A,NA", "row 2, column Site is empty: an assignment needs a level"),
        ("site\n1,A,na", "missing code"),
        ("site\n1,A,NaN", "missing code"),
        ("site\n1,A,#N/A", "row 2, column site = '#N/A'"),
        ("site\n1,A," + "x" * 201, "row 2, column site = 'xxx"),
        ("sites\n1,A,x", 'columns.site = "sites"'),
        (
            "site,drawn_at\n1,A,x,2999-01-01",
            "column drawn_at = '2999-01-01': that is in the future",
        ),
        ("site,drawn_at\n1,A,x,2024-02-30", "row 2, column drawn_at"),
        ("site,block_size\n1,A,x,2.5", "column block_size = '2.5': not a whole number"),
        ("site,block_size\n1,A,x,0", "row 2, column block_size = 0"),
        ("site,block.id\n1,A,x,1", "'block.id' looks like block"),
    ],
)
def test_a_bad_cell_or_column_is_refused(trial, rows, message):
    design = having("site", design=BLOCKS)
    assert message in trial(design_toml=design, assignments_csv="participant,arm," + rows).refusal()


@pytest.mark.parametrize("name", ["Arm", "block size", "position", "q_A", "overall", "Combination"])
def test_a_factor_cannot_take_a_name_of_ours(trial, name):
    study = trial(design_toml=having(name), assignments_csv="participant,arm\n")
    assert f"factors = {name!r}" in study.refusal()


def test_independent_draws_read_blocks_only_when_mapped(trial):
    rows = "participant,arm,block,block_size,blocks,withdrawn_at\n1,A,east wing,large,x,never\n"
    study = trial(assignments_csv=rows)
    assert study.run().files[0].ignored_columns == ["block", "block_size", "blocks", "withdrawn_at"]
    study.write(mapping_toml='assignments.columns.block = "block"').run()
    assert [each.block for each in study.events("assignment")] == [None, "east wing"]


def test_a_mapping_names_factors_and_translates_their_codes(trial):
    study = trial(
        design_toml=having("age group"),
        assignments_csv="participant,arm,AGEGR\n1,A,1.0\n2,A,NA\n3,A,Young\n4,A,old\n",
        mapping_toml='assignments.columns."age group" = "AGEGR"\n'
        'codes.factors."age group" = { 1 = "young", NA = "not asked" }',
    )
    found = [each.factors["age group"] for each in study.events("assignment")]
    assert found == ["young", "not asked", "young", "old"]
    assert "codes.factors has 'sex'" in study.write(mapping_toml="codes.factors.sex = {}").refusal()


def test_a_level_keeps_its_first_spelling_everywhere(trial):
    study = trial(
        design_toml=having("site"),
        list_csv="position,arm,site\n1,A,St Mary\n1,A,1\n",
        assignments_csv="participant,arm,site\n1,A,ST  MARY\n2,A,1.0\n3,A,01\n",
    )
    study.run()
    again = study.write(assignments_csv="participant,arm,site\n1,A,stmary\n2,A,1\n").run()
    assert again.added == again.restated == {}
    append(study, assigned("4", factors={"site": " st mary"}))
    found = [each.factors["site"] for each in study.events("assignment")]
    assert found == ["St Mary", "1", "01", "St Mary"]


@given(st.lists(st.text("aAb 1", min_size=1, max_size=3).filter(str.strip), max_size=8))
def test_levels_are_one_exactly_if_they_differ_in_case_or_spacing(spellings):
    known, first = levels.Levels(), {}
    for text in spellings:
        expected = first.setdefault(text.lower().replace(" ", ""), text.strip())
        assert known.as_first_spelt({"site": text}) == {"site": expected}


def test_a_thousand_is_not_one():
    known = levels.Levels()
    found = [known.as_first_spelt({"dose": text})["dose"] for text in ("1", "1,000", "1000", "1,0")]
    assert found == ["1", "1,000", "1,000", "1"]


def test_levels_are_limited(trial, monkeypatch):
    monkeypatch.setattr(levels, "MAX_LEVELS", 2)
    rows = "participant,arm,age\n1,A,30\n2,A,31\n3,A,30\n4,A,32\n"
    study = trial(design_toml=having("age"), assignments_csv=rows)
    assert "row 5, column age = '32': a factor has at most 2 levels" in study.refusal()


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        (None, "line 1, factors.site is missing"),
        ({"site": " "}, "cannot be blank"),
        ({"site": "x", "sex": "F"}, "factors.sex = 'F': unknown factor"),
    ],
)
def test_append_needs_the_designs_factors(trial, factors, message):
    study = trial(design_toml=having("site"), assignments_csv="participant,arm,site\n")
    study.run()
    with pytest.raises(InputError, match=message):
        append(study, assigned("1", factors=factors))


def test_an_amendments_factor_is_needed_once_it_is_in_force(trial):
    header = "participant,arm,assigned_at,site\n"
    rows = header + "1,A,2024-01-31,\n2,A,2024-02-01T09:00,\n3,A,2024-02-02,"
    study = trial(new_toml=having("site"), amendments_csv=AMENDED, assignments_csv=rows)
    assert "assignments.csv, row 4, column site is empty" in study.refusal()
    study.write(assignments_csv="participant,arm,assigned_at\n3,A,2024-02-02\n")
    assert "row 2, no column for site" in study.refusal()
    assert study.write(assignments_csv=rows + "x").run().added["assignment"] == 3
    study.write(amendments_csv=AMENDED.replace("02-01", "02-05"))
    assert study.write(assignments_csv=header + "4,A,2024-02-03,").run().added["assignment"] == 1


def test_a_late_amendment_needs_the_levels_of_those_since(trial):
    rows = "participant,arm,assigned_at,site\n1,A,2024-02-02,"
    study = trial(assignments_csv=rows)
    study.run()
    study.write(new_toml=having("site"), amendments_csv=AMENDED)
    assert "participant '1' of the ledger: factors.site is missing" in study.refusal()
    assert study.write(assignments_csv=rows + "x").run().completed == {"assignment": 1}
    amendment = json.loads(study.events("amendment")[0].content())
    amendment |= {"type": "amendment", "effective_at": "2024-03-01"}
    amendment["design"]["factors"] = ["site", "sex"]
    with pytest.raises(InputError, match=r"line 1, factors\.sex is missing"):
        append(study, assigned("2", assigned_at="2024-03-02", factors={"site": "x"}), amendment)


def test_a_later_export_completes_and_restates_the_new_cells(trial):
    study = trial(
        design_toml=having("site", design=BLOCKS), assignments_csv="participant,arm,site\n1,A,x\n"
    )
    study.run()
    rows = "participant,arm,site,drawn_at,block,block_size\n1,A,"
    completed = study.write(assignments_csv=rows + "x,2024-01-01,1,2").run()
    assert (completed.completed, completed.restated) == ({"assignment": 1}, {})
    restated = study.write(assignments_csv=rows + "y,2024-01-02,2,4").run()
    assert restated.restated_columns == ["drawn_at", "site", "block", "block_size"]
    assert load(study.ledger).restatements[0].changes["site"] == ("x", "y")


def test_256_arms_each_have_their_columns(trial):
    arms = [f"dose {number}" for number in range(256)]
    columns = ",".join(f"{field}_{arm}" for field in ("pi", "q") for arm in arms)
    study = trial(
        design_toml=DESIGN.replace('["A", "B"]', json.dumps(arms)),
        assignments_csv=f"participant,arm,{columns}\n1,dose 255" + f",{1 / 256}" * 512,
    )
    [event] = study.events("assignment")
    assert event.pi == event.q == dict.fromkeys(arms, 1 / 256)
    assert load(study.ledger).decisions.arm.tolist() == [255]
