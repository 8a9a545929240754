import textwrap

import pytest

WIDE = "participant,arm,outcome,q_A,q_B\n1,A,1,0.5,0.5\n2,B,0,0.25,0.75\n"


def test_an_export_in_its_own_terms(trial):
    mapping = """
        missing = ["-99"]
        percent = ["q"]
        date_format = "day-first"
        timezone = "Europe/London"
        codes.arm = { 1 = "A", 2 = "B" }
        codes.outcome = { alive = 1, dead = 0, lost = "missing" }
        [assignments]
        file = "rand.txt"
        where = { STATUS = "Randomised" }
        ignore = ["q_score"]
        [assignments.columns]
        participant = "ID"
        arm = "TRT"
        assigned_at = ["DATE", "TIME"]
        outcome = "D28"
        q_A = "P1"
    """
    study = trial(
        mapping_toml=mapping,
        rand_txt="ID|STATUS|TRT|DATE|TIME|D28|P1|q_2|q_score\n"
        "a|randomised|1|01/02/2024|9:30|Alive|33.3|66.7|4\n"
        "b|Screen failure|?|||||\n"
        "c|Randomised|2.0|02/02/2024||lost|-99|-99|\n",
    )
    assert study.run().files[0].filtered_out == 1
    assert study.facts()[1:] == [
        {
            "type": "assignment",
            "participant": "a",
            "arm": "A",
            "assigned_at": "2024-02-01T09:30",
            "q": {"A": 0.333, "B": 0.667},
        },
        {"type": "assignment", "participant": "c", "arm": "B", "assigned_at": "2024-02-02"},
        {"type": "outcome", "participant": "a", "value": 1},
    ]
    header = study.events("import")[0]
    assert (header.mapping, header.timezone) == (mapping, "Europe/London")


def test_the_mapping_that_a_message_shows_works(trial):
    study = trial(assignments_csv="Participant No,Treatment\n1,A\n")
    message = study.refusal()
    assert "the columns found are Participant No, Treatment" in message
    shown = textwrap.dedent("\n".join(line for line in message.split("\n") if line[0] == " "))
    study.write(mapping_toml=shown.replace("...", "Treatment"))
    assert study.run().added["assignment"] == 1


@pytest.mark.parametrize(
    "files",
    [
        {
            "assignments_csv": "participant,arm,outcome,for,q\n"
            "1,A,1,B,0.5\n2,B,,B,0.75\n1,A,1,A,0.5\n2,B,0,A,0.25\n",
            "mapping_toml": '[assignments.long]\ncolumns.arm = "for"',
        },
        {
            "assignments_csv": "participant,arm,outcome\n1,A,1\n2,B,0\n",
            "chances_csv": "participant,arm,p\n2,A,25\n2,B,75\n1,A,50\n1,B,50\n",
            "mapping_toml": '[assignments.long]\nfile = "chances.csv"\ncolumns.q = "p"\n'
            'percent = ["q"]',
        },
    ],
    ids=["in the table", "in a file of their own"],
)
def test_long_probabilities_read_as_wide_ones(trial, files):
    long = trial(**files)
    assert long.facts() == trial(assignments_csv=WIDE).facts()


def test_long_updates(trial, designs):
    study = trial(
        design_toml=designs.recorded,
        assignments_csv="participant,arm\n",
        updates_csv="update,data_cutoff,effective_at,arm,n,pi\n"
        "U,2024-01-01,2024-01-02,A,3,0.4\nU,2024-01-01,2024-01-02,B,4,0.6\n",
        mapping_toml="[updates.long]",
    )
    [update] = study.events("update")
    assert (update.n, update.pi, update.q) == ({"A": 3, "B": 4}, {"A": 0.4, "B": 0.6}, None)


def test_a_long_table_keeps_a_second_randomisation(trial):
    study = trial(
        assignments_csv="participant,arm,for,q\n1,A,A,.5\n1,A,B,.5\n1,B,A,.4\n1,B,B,.6\n",
        mapping_toml='assignments.long.columns.arm = "for"',
    )
    assert [(each.arm, each.q["B"]) for each in study.events("assignment")] == [
        ("A", 0.5),
        ("B", 0.6),
    ]


def test_numbered_rows_keep_their_ids_in_a_longer_newest_first_export(trial):
    header, old = "arm,assigned_at\n", "A,2024-01-02\nB,2024-01-01\nA,2024-01-01\n"
    study = trial(assignments_csv=header + old, mapping_toml="assignments.number_rows = true")
    study.run()
    assert study.write(assignments_csv=header + "B,2024-01-03\n" + old).run().already_held == 3
    ids = [each.participant + each.arm for each in study.events("assignment")]
    assert ids == ["1A", "2B", "3A", "4B"]


def test_numbered_rows_that_moved_are_refused(trial):
    study = trial(assignments_csv="arm\nA\nB\n", mapping_toml="assignments.number_rows = true")
    study.run()
    assert "another row under this number" in study.write(assignments_csv="arm\nB\nA\nB").refusal()


@pytest.mark.parametrize(
    ("mapping", "expected"),
    [
        ("colour = 1", "colour = 1: unknown key"),
        ('date_format = "dd/mm"', "date_format = 'dd/mm': expected"),
        ('codes.arm = { A = "1" }', "your code goes on the left"),
        ('assignments.columns.TRT = "arm"', "our names go on the left"),
        ('assignments.columns.arm = "TRT"', "names a column 'TRT'; the columns found are"),
        ('assignments.file = "/etc/hostname"', "has no file"),
        ('assignments.where.arm = "C"', "matches none of its rows"),
        ("[outcomes]", "has no outcomes.csv"),
        ("[assignments.long]", "is the assigned arm"),
        ('assignments.long.file = "stray.csv"', "stray.csv, row 2, column participant = '9'"),
    ],
)
def test_a_bad_mapping(trial, mapping, expected):
    study = trial(
        assignments_csv="participant,arm\n1,A\n",
        stray_csv="participant,arm,q\n9,A,1\n",
        mapping_toml=mapping,
    )
    assert expected in study.refusal()


def test_long_rows_that_disagree_are_refused(trial):
    study = trial(
        assignments_csv="participant,arm,for,q\n1,A,A,.5\n1,B,B,.5\n",
        mapping_toml='assignments.long.columns.arm = "for"',
    )
    assert "row 3, column arm = 'B': row 2 has 'A'" in study.refusal()
