"""The decisions that the page lists: all of them, or else those most worth a look."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np

from trial_replay.history.trial import NONE, Trial
from trial_replay.numerics.arrays import Ints, spread
from trial_replay.reporting.audit_plots import AuditPlots
from trial_replay.reporting.pages import Excerpt, excerpt

MOST_ROWS, MOST_BYTES, PRINTED_ROWS = 5000, 1_300_000, 30


@dataclass(frozen=True, order=True)
class Row:
    """One decision. π, target and q are those of the arm given; `printed` rows are on paper too."""

    number: int
    participant: str
    time: str
    stratum: str
    levels: str
    arm: str
    pi: float
    target: float
    q: float
    recorded_q: float
    difference: float
    findings: list[int]
    printed: bool


def decision_table(plots: AuditPlots) -> Excerpt[Row]:
    """Return the rows that the page has room for, in the trial's order."""
    places = _by_interest(plots)
    table = excerpt(_rows(plots, places), plots.size, MOST_BYTES)
    return Excerpt(sorted(table.items), table.left_out)


def _by_interest(plots: AuditPlots) -> Ints:
    """Return indices: each finding's first, worst and last; more of each; then any others."""
    distance = np.nan_to_num(np.abs(plots.difference))
    groups = [each.rows for each in plots.findings if len(each.rows)]
    wanted = [rows[[0, int(distance[rows].argmax()), -1]] for rows in groups]
    for each in (groups, [np.arange(plots.size)]):
        for most in (PRINTED_ROWS, MOST_ROWS // 10, MOST_ROWS // 2, MOST_ROWS):
            wanted += [spread(rows, most // len(each)) for rows in each]
        wanted += [rows[:MOST_ROWS] for rows in each]
    places = np.concatenate(wanted)
    return places[np.sort(np.unique(places, return_index=True)[1])][:MOST_ROWS]


def _rows(plots: AuditPlots, places: Ints) -> Iterator[Row]:
    trial, replay = plots.trial, plots.replay
    numbers: list[list[int]] = [[] for _ in places]
    for finding in plots.findings:
        for listed in compress(numbers, np.isin(places, finding.rows)):
            listed.append(finding.number)
    for index, row in enumerate(places.tolist()):
        arm, stratum = trial.decisions.arm[row], trial.decisions.stratum[row]
        yield Row(
            number=row + 1,
            participant=str(trial.decisions.participant[row]),
            time=trial.decisions.time[row].decode().replace("T", " "),
            stratum="" if stratum == NONE else trial.strata[stratum],
            levels=_levels(trial, row),
            arm=trial.arms[arm],
            pi=float(np.exp(replay.log_pi[row, arm])),
            target=float(replay.target[row, arm]),
            q=float(plots.q[row, arm]),
            recorded_q=float(replay.record.q.value[row, arm]),
            difference=float(plots.difference[row]),
            findings=numbers[index],
            printed=index < PRINTED_ROWS,
        )


def _levels(trial: Trial, row: int) -> str:
    """A participant's level of each factor that they have one of, as "sex=F, site=3"."""
    levels = zip(trial.factors.items(), trial.decisions.levels[row], strict=True)
    return ", ".join(f"{factor}={names[at]}" for (factor, names), at in levels if at != NONE)
