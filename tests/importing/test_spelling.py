"""Ordinary variation gives the clean file's result, and doubt is refused."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trial_ledger.documents import decoded

CLEAN = """participant,assigned_at,arm,q_A,q_B,outcome
Zoé,2024-01-08T14:00,A,0.5,0.5,1
2,2024-01-08T14:00,B,0.25,0.75,0
3,2024-01-31T09:30,B,0.125,0.875,
"""
HEADER, *ROWS = CLEAN.splitlines()
VARIANTS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "titles and empty rows": "sep=,\nExport; all sites\n\n" + CLEAN.replace("\n", "\n,,,\n"),
    "words for names": CLEAN.replace(HEADER, "Participant,Assigned At,ARM,Q a,q (B),Outcome"),
    "letter case": CLEAN.replace(",A,", ",a,"),
    "newest first": "\n".join([HEADER, *reversed(ROWS)]),
    "day first": CLEAN.replace("2024-01-08T", "08/01/2024 ").replace("2024-01-31T", "31/1/2024 "),
    "month first": CLEAN.replace("2024-01-08T", "1/8/24 ").replace("2024-01-31T", "1/31/24 "),
    "percent signs": CLEAN.replace("0.125", "12.5%").replace("0.5", "50 %"),
    "as R writes": CLEAN.replace("875,", "875,NA").replace(",1\n", ",TRUE\n"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_reads_as_the_clean_file(trial, name):
    assert trial(assignments_csv=VARIANTS[name]).facts() == trial(assignments_csv=CLEAN).facts()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_design_saved_on_windows(trial, designs, encoding):
    design = designs.design.replace('"T"', '"Étude – ½"').replace("\n", "\r\n").encode(encoding)
    study = trial(design_toml=design, assignments_csv=CLEAN)
    assert study.events("design")[0].design.trial == "Étude – ½"


@given(st.text("ab,|\n \x1béÉ½£€πγ对😀Ã©", max_size=30))
def test_short_utf8_is_never_misread(text):
    assert decoded(text.encode(), "file") == text


def test_an_accent_far_down_a_windows_file(trial):
    rows = "".join(f"{number},A,{'x' * 2000}\n" for number in range(1200))
    study = trial(assignments_csv=f"participant,arm,note\n{rows}Zoé,B,\n".encode("cp1252"))
    assert study.events("assignment")[-1].participant == "Zoé"


def timed(trial, times, mapping=""):
    rows = "".join(f"{number};A;{time}\n" for number, time in enumerate(times))
    return trial(assignments_csv="participant;arm;assigned_at\n" + rows, mapping_toml=mapping)


@pytest.mark.parametrize(
    ("written", "date_format", "stored"),
    [
        ("2024-01-31", "", "2024-01-31"),
        ("2024-01-31 14:00", "", "2024-01-31T14:00"),
        ("2024/1/31 9:05:00", "", "2024-01-31T09:05:00"),
        ("20240131", "", "2024-01-31"),
        ("2024-01-31T14:00:00.123456789+0530", "", "2024-01-31T14:00:00.123456+05:30"),
        ("2024-01-31 14:00:00 UTC", "", "2024-01-31T14:00:00Z"),
        ("2024-01-31 14:00:00-05", "", "2024-01-31T14:00:00-05:00"),
        ("31JAN2024:14:00:00", "", "2024-01-31T14:00:00"),
        ("08-Jan-24", "", "2024-01-08"),
        ("Wed, January 31st, 2024 12:05 AM", "", "2024-01-31T00:05"),
        ("31.01.2024 12:05 pm", "", "2024-01-31T12:05"),
        ("01/01/2024", "", "2024-01-01"),
        ("03/04/2024", "day-first", "2024-04-03"),
        ("03/04/2024", "month-first", "2024-03-04"),
        ("45322.5", "excel", "2024-01-31T12:00:00"),
        ("310124 1400", "%d%m%y %H%M", "2024-01-31T14:00"),
    ],
)
def test_times_keep_their_precision(trial, written, date_format, stored):
    study = timed(trial, [written], date_format and f'date_format = "{date_format}"')
    assert study.events("assignment")[0].assigned_at == stored


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["03/04/2024", "04/04/2024"], 'add date_format = "day-first" or "month-first"'),
        (["24/01/08"], "date_format"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "row 4, column assigned_at = '01/15/2024'"),
        (["2023-02-29"], "'2023-02-29': no such time"),
        (["2024-01-31 25:00"], "no such time"),
        (["2024-01-31 14:00 EST"], "not a date or time"),
        (["2024-01"], "not a date or time"),
        (["45322"], '"excel"'),
    ],
)
def test_doubtful_times_are_refused(trial, times, expected):
    assert expected in timed(trial, times).refusal()


@pytest.mark.parametrize(
    ("times", "order"),
    [
        (["2024-01-02", "2024-01-02", "2024-01-01"], "210"),
        (["2024-01-02", "2024-01-01", "2024-01-03"], "012"),
        (["2024-01-02", "2024-01-02"], "01"),
        (["2024-10-27T02:30+02:00", "2024-10-27T02:10+01:00"], "01"),
    ],
)
def test_only_a_file_that_plainly_runs_newest_first_is_reversed(trial, times, order):
    assert "".join(each.participant for each in timed(trial, times).events("assignment")) == order


@pytest.mark.parametrize(
    ("cells", "pi"),
    [
        ("0.5;0.500", {"A": 0.5, "B": 0.5}),
        ("1.5e-07;1", {"A": 1.5e-7, "B": 1}),
        ("1.5E-07;0.25", {"A": 1.5e-7, "B": 0.25}),
        ("33.3%;66.7%", {"A": 0.333, "B": 0.667}),
        ("0,0012;", {"A": 0.0012}),
        ("-0.25;1.250", {"A": -0.25, "B": 1.25}),
    ],
)
def test_probabilities_are_exactly_what_was_written(trial, cells, pi):
    study = trial(assignments_csv=f"participant;arm;pi_A;pi_B\n1;A;{cells}\n")
    assert study.events("assignment")[0].pi == pi


def measured(trial, designs, values, mapping):
    rows = "".join(f"{number};A;{value}\n" for number, value in enumerate(values))
    table = "participant;arm;outcome\n" + rows
    return trial(design_toml=designs.normal, assignments_csv=table, mapping_toml=mapping)


@pytest.mark.parametrize(
    ("values", "mapping", "expected"),
    [
        (["1.234"], "", [1.234]),
        (["1,234", "0,5"], "", [1.234, 0.5]),
        (["1,234"], 'decimal = "."', [1234]),
        (["1.234", "1,234"], 'decimal = ","', [1234, 1.234]),
        (
            ["1,234.5", "1.234,5", "1 234", "1,234,567", "−2"],
            "",
            [1234.5, 1234.5, 1234, 1234567, -2],
        ),
        (["-99.0", "-99", "3"], 'missing = ["-99"]', [3]),
    ],
)
def test_numbers(trial, designs, values, mapping, expected):
    study = measured(trial, designs, values, mapping)
    assert [each.value for each in study.events("outcome")] == expected


@pytest.mark.parametrize("values", [["1,234"], ["1.234", "0,5"]])
def test_a_mark_that_could_group_thousands_is_refused(trial, designs, values):
    assert 'decimal = ","' in measured(trial, designs, values, "").refusal()


def test_a_count_is_not_taken_for_a_decimal(trial):
    assert "decimal" in trial(assignments_csv="participant;arm;order\n1;A;1.200\n").refusal()
