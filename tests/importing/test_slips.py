"""Files that parse, but not as their author meant."""

import pytest

from folders import design_of, write_folder
from trial_replay import InputError, import_folder


def imported(tmp_path, assignments):
    folder = write_folder(tmp_path / "trial", design_of(), assignments=assignments)
    return import_folder(tmp_path / "ledger", folder)


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        ("participant,arm,outcome, 1,A,1,5", "row 2.*more cells"),
        ('participant,arm,site 1,A,Leeds 2,B," 3,A," 4,B,York', "row 3.*quote stray"),
    ],
)
def test_no_cell_or_row_is_lost_silently(tmp_path, assignments, message):
    with pytest.raises(InputError, match=message):
        imported(tmp_path, assignments)


def test_a_note_may_run_over_lines(tmp_path):
    assert (
        imported(tmp_path, 'participant,arm,note, 1,A,"late,tired, ok,fine", 2,B,,').added[
            "assignment"
        ]
        == 2
    )


def test_rows_that_a_later_export_lacks_are_counted(tmp_path):
    assert imported(tmp_path, "participant,arm,outcome 1,A,1").no_longer_listed == {}
    assert imported(tmp_path, "participant,arm,outcome 1,A,1 2,B,0").no_longer_listed == {}
    assert imported(tmp_path, "participant,arm,outcome 1,A, 2,B,0").no_longer_listed == {
        "outcome": 1
    }
