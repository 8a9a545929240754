"""Columns whose times are all midnight, which is also how many programs print a bare date."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from trial_ledger.events import Amendment
from trial_ledger.times import DATE_LENGTH
from trial_replay.history.clock import DAY, TimeSpans
from trial_replay.history.trial import Trial
from trial_replay.numerics.arrays import Texts

_MIDNIGHT = re.compile(rb"(T00:00(:00(\.0+)?)?(Z|[+-].*)?)?")


def midnight_columns(trial: Trial) -> list[str]:
    """The names of the columns that show a time of day, and always midnight."""
    amended = [each.effective_at for each in trial.versions if isinstance(each, Amendment)]
    columns = {
        "assigned_at": trial.decisions.time,
        "drawn_at": trial.decisions.drawn_time,
        "known_at": trial.outcomes.time,
        "data_cutoff": trial.updates.cutoff_time,
        "effective_at of updates": trial.updates.time,
        "effective_at of amendments": np.array(amended, dtype=np.bytes_),
    }
    return [name for name, times in columns.items() if not trial.live and _all_midnight(times)]


def _all_midnight(times: Texts) -> bool:
    if not times.any():
        return False
    timed = times[np.strings.str_len(times) > DATE_LENGTH]
    return len(timed) > 0 and all(_MIDNIGHT.fullmatch(time, DATE_LENGTH) for time in timed)


def with_dates(trial: Trial, columns: Collection[str]) -> Trial:
    """The trial with each time in these columns standing for its whole day."""

    def read(column: str, spans: TimeSpans) -> TimeSpans:
        if column not in columns:
            return spans
        short = spans.stated & (spans.end < spans.start + DAY // 2)
        return TimeSpans(spans.start, np.where(short, spans.start + DAY, spans.end))

    if not columns:
        return trial
    decisions, updates = trial.decisions, trial.updates
    arrived = read("assigned_at", decisions.arrived)
    at = read("drawn_at", decisions.at).where(decisions.drawn_time != b"", arrived)
    return replace(
        trial,
        decisions=replace(decisions, arrived=arrived, at=at),
        outcomes=replace(trial.outcomes, known=read("known_at", trial.outcomes.known)),
        updates=replace(
            updates,
            cutoff=read("data_cutoff", updates.cutoff),
            effective=read("effective_at of updates", updates.effective),
        ),
        version_from=read("effective_at of amendments", trial.version_from),
    )
