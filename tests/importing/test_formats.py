import json
import sys
from datetime import datetime
from io import BytesIO
from zipfile import ZipFile

import pytest
from openpyxl import Workbook

from trial_ledger.importing.files import copied_file
from trial_ledger.importing.formats import read_table


def workbook(**sheets):
    """Each sheet is a list of rows. A cell given as a pair has that number format."""
    book, saved = Workbook(), BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row, cells in enumerate(rows, 1):
            for column, cell in enumerate(cells, 1):
                value, number_format = cell if isinstance(cell, tuple) else (cell, "General")
                sheet.cell(row, column, value).number_format = number_format
    book.save(saved)
    return saved.getvalue()


def test_a_workbook_reads_as_it_is_shown(trial):
    rows = [["Export"], [], ["participant", "arm", "q"], [(7, "000"), "A", (0.125, "0%")]]
    study = trial(assignments_xlsx=workbook(notes=[["Read me"]], data=rows))
    [event] = study.events("assignment")
    assert (event.participant, event.q_assigned, event.row) == ("007", 0.125, 4)


@pytest.mark.parametrize(
    ("clock", "number_format", "stored"),
    [
        ((0, 0), "dd/mm/yyyy", ""),
        ((0, 0), "[$-x-sysdate]dddd, mmmm dd, yyyy", ""),
        ((0, 0), "m/d/yy h:mm", "T00:00"),
        ((14, 5), "yyyy-mm-dd hh:mm:ss", "T14:05:00"),
        ((14, 5), "dd/mm/yyyy", "T14:05"),
        ((14, 5, 9), "m/d/yy h:mm", "T14:05:09"),
    ],
)
def test_a_date_cell_is_as_precise_as_it_looks_or_needs(trial, clock, number_format, stored):
    cell = (datetime(2024, 3, 4, *clock), number_format)
    book = workbook(data=[["participant", "arm", "assigned_at"], [1, "A", cell]])
    assert trial(assignments_xlsx=book).events("assignment")[0].assigned_at == "2024-03-04" + stored


@pytest.mark.parametrize("cell", ["#N/A", "=1/2"])
def test_an_error_or_a_formula_with_no_result_is_not_a_blank(trial, cell):
    book = workbook(data=[["participant", "arm", "q"], [1, "A", cell]])
    assert "row 2, column q = '#" in trial(assignments_xlsx=book).refusal()


def test_a_formula_gives_its_saved_result(trial):
    book, edited = workbook(data=[["participant", "arm", "q"], [1, "A", "=1/2"]]), BytesIO()
    with ZipFile(BytesIO(book)) as source, ZipFile(edited, "w") as target:
        for name in source.namelist():
            part = source.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
            target.writestr(name, part.replace(b"<v></v>", b"<v>0.5</v>"))
    assert trial(assignments_xlsx=edited.getvalue()).events("assignment")[0].q_assigned == 0.5


def test_two_tables_in_one_workbook_need_their_sheets_named(trial):
    study = trial(
        assignments_xlsx=workbook(
            arms=[["participant", "arm"], [1, "A"]], results=[["participant", "outcome"], [1, 0]]
        )
    )
    assert "its sheets are ['arms', 'results']" in study.refusal()
    study.write(
        mapping_toml='assignments.sheet = "arms"\n'
        'outcomes = { file = "assignments.xlsx", sheet = "Results" }'
    )
    assert study.events("outcome")[0].file == "assignments.xlsx [Results]"


def dataset(rows, **more):
    columns = [{"name": name} for name in ("participant", "arm", "q")]
    return json.dumps({"columns": columns, "rows": rows} | more)


def test_dataset_json(trial):
    study = trial(assignments_json=dataset([[1, "A", 0.1], ["02", "B", None]], records=2))
    assert [(each.participant, each.q_assigned, each.row) for each in study.events()[2:]] == [
        ("1", 0.1, 1),
        ("02", None, 2),
    ]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("json", dataset([[1, "A", 0.1]], records=2), "declares 2 records and holds 1"),
        ("json", dataset([[1, "A"]]), "row 1 is not a list of 3"),
        ("json", dataset([[1, "A", float("nan")]]), "not a number"),
        ("json", '{"rows": [], "rows": []}', 'duplicate key "rows"'),
        ("json", "[]", "not Dataset-JSON"),
        ("json", "[" * 100_000, "recursion limit"),
        ("xlsx", "participant,arm", "not a readable xlsx"),
        ("xpt", "x" * 800, "SAS XPT"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_file(trial, name, content, expected):
    assert expected in trial(**{f"assignments_{name}": content}).refusal()


def test_xpt_without_its_extra(trial, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    assert "trial-ledger[xpt]" in trial(assignments_xpt="").refusal()


def rows_of(path):
    with copied_file(path, path.name) as source:
        header, pages = read_table(source, None, len)
        return [header, *(row for page in pages for row in page.rows)]


@pytest.mark.parametrize("name", ["dm", "adsl"])
def test_cdisc_xpt_reads_as_its_twin(shared_data, name):
    folder = shared_data / "cdisc"
    assert rows_of(folder / f"{name}.xpt") == rows_of(folder / f"{name}.json")


def test_cdisc_adsl_imports_with_zero_as_zero(shared_data, trial, designs):
    study = trial(
        design_toml=designs.design.replace('"A", "B"', '"0", "54", "81"'),
        assignments_xpt=(shared_data / "cdisc" / "adsl.xpt").read_bytes(),
        mapping_toml='assignments.columns = { participant = "USUBJID", arm = "TRT01PN" }',
    )
    arms = [each.arm for each in study.events("assignment")]
    assert [arms.count(arm) for arm in ("0", "54", "81")] == [86, 84, 84]


def test_a_typed_number_has_no_decimal_mark_to_misread(trial, designs):
    book = workbook(data=[["participant", "arm", "outcome"], [1, "A", 1.234]])
    study = trial(design_toml=designs.normal, assignments_xlsx=book, mapping_toml='decimal = ","')
    assert study.events("outcome")[0].value == 1.234
