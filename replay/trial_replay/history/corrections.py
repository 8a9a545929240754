"""Which of a participant's outcomes is in force in a ledger that draws."""


def takes_effect(version: int, *, is_earlier: bool, same_file: bool) -> bool:
    """Whether an outcome event of this format replaces the one in force.

    A correction does, whatever the clocks said. `known_at` orders only the rows of one imported
    file, and the events of format 1.
    """
    return not (is_earlier and (same_file or version == 1))
