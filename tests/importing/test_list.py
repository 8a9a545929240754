"""Randomisation lists."""

from io import BytesIO

import pytest

from tests.importing.conftest import DESIGN
from tests.importing.test_factors import BLOCKS, append, having
from tests.importing.test_formats import workbook
from trial_ledger.errors import InputError
from trial_ledger.listing import read_log
from trial_replay.intake import append_events

NOBODY, TWO = "participant,arm,site\n", "position,arm\n1,A\n2,B\n"
MINIMISATION = 'kind = "minimisation"\nimbalance = "range"\np = 0.8\n'
DBCD = 'kind = "dbcd"\ngamma = 2\n'


@pytest.fixture
def listed(trial):
    design = 'strata = ["mild", "severe"]\n' + having("site", design=BLOCKS)
    return lambda **files: trial(**{"design_toml": design, "assignments_csv": NOBODY} | files)


def lines(study):
    return [(each.position, each.arm) for each in study.events("entry")]


def test_a_mapped_workbook_is_a_list(listed):
    rows = [["No", "TRT", "Stratum", "Centre", "block", "block.size"], [1, 2, "MILD", 7, 1, 2]]
    mapping = 'codes.arm = { 2 = "B" }\n[list]\nfile = "rand.xlsx"\n'
    mapping += 'columns = { position = "No", arm = "TRT", site = "Centre" }'
    [entry] = listed(rand_xlsx=workbook(data=rows), mapping_toml=mapping).events("entry")
    assert (entry.position, entry.arm, entry.stratum, entry.row) == (1, "B", "mild", 2)
    assert (entry.factors, entry.block, entry.block_size) == ({"site": "7"}, "1", 2)


def test_importing_again_adds_only_new_entries(listed):
    study = listed(list_csv=TWO)
    study.run()
    assert not study.write(list_csv="position,arm,block\n2,B,1\n1,A,1\n").run().added
    assert study.write(list_csv="position,arm\n1,B\n2,B\n2,B\n3,A\n").run().added["entry"] == 3
    assert not study.run().added
    assert not append(study, {"type": "entry", "position": 1, "arm": "A", "block": "9"}).added
    assert lines(study) == [(1, "A"), (2, "B"), (1, "B"), (2, "B"), (3, "A")]
    assert not any(each.revises for each in study.events())
    with pytest.raises(InputError, match="no entry can be revised"):
        append(study, {"type": "entry", "position": 1, "arm": "A", "revises": 3})


def test_positions_may_restart_and_the_log_can_be_appended(listed):
    study, copy = listed(list_csv="position,arm,site\n1,A,x\n1,A,x\n"), listed()
    study.run()
    assert study.write(list_csv="position,arm,site\n1,A,y\n1,A,X\n").run().added["entry"] == 1
    log = b"\n".join(body for body, _ in read_log(study.ledger))
    assert append_events(copy.ledger, BytesIO(log)).added["entry"] == 3
    assert not append_events(copy.ledger, BytesIO(log)).added
    assert copy.facts() == study.facts()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("position,arm,site\n1,A,x\n2,B,NA", "list.csv, row 3, column site is empty"),
        ("position,arm,stratum\n1,A,\n2,B,mild", "row 2, column stratum is empty"),
        ("position,arm\n1.5,A", "column position = '1.5': not a whole number"),
        ("position,arm\n,A", "column position is empty"),
        ("position,arm\n1,C", "column arm = 'C': unknown arm"),
        ("position,arm,sites\n1,A,x", "'sites' looks like site"),
        ("name,phone\nAl,1", "ignore = ['list.csv']"),
    ],
)
def test_a_bad_list_is_refused(listed, rows, message):
    assert message in listed(list_csv=rows).refusal()


def test_a_later_list_keeps_the_columns_that_name_its_sequences(listed):
    study = listed(list_csv=TWO)
    study.run()
    assert "or for none" in study.write(list_csv="position,arm,site\n1,A,x\n").refusal()
    assert "or for none" in study.write(list_csv="position,arm,stratum\n1,A,mild\n").refusal()


def test_only_a_name_very_like_list_is_a_near_miss(listed):
    study = listed(checklist_xlsx="", patient_list_csv="", listing_csv="", last_csv="")
    assert len(study.run().ignored_files) == 4
    assert "looks like the list" in study.write(**{"List (2)_csv": TWO}).refusal()


@pytest.mark.parametrize(
    ("burn_in", "mechanism", "usable"),
    [
        (0, MINIMISATION, False),
        (4, MINIMISATION, False),
        (4, MINIMISATION + 'burn_in = { kind = "blocks", sizes = [2] }', True),
        (0, DBCD, False),
        (4, DBCD, True),
        (0, 'kind = "erade"\nalpha = 0.5', False),
    ],
)
def test_a_list_needs_a_mechanism_that_could_use_it(listed, burn_in, mechanism, usable):
    design = DESIGN.replace("power", "fixed") + f"burn_in = {burn_in}\n[mechanism]\n{mechanism}"
    study = listed(design_toml=having("site", design=design), list_csv=TWO)
    if usable:
        assert lines(study) == [(1, "A"), (2, "B")]
        return
    assert "list.csv: under mechanism.kind" in study.refusal()
    study.write(list_csv="position,arm\n").run()
    with pytest.raises(InputError, match="no list can give it"):
        append(study, {"type": "entry", "position": 1, "arm": "A"})


def test_a_ledger_that_draws_takes_no_list(trial, cli):
    study = trial(assignments_csv=NOBODY, list_csv=TWO)
    seed = study.ledger.with_suffix(".seed")
    assert (
        cli("init", study.ledger, study.folder / "design.toml", "--seed-file", seed).exit_code == 0
    )
    assert "list.csv: a ledger that draws its own assignments takes no list" in study.refusal()
