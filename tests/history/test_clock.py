from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from trial_replay.history.clock import spans_of


@pytest.mark.parametrize(
    ("time", "zone", "start", "length"),
    [
        ("2024-01-08", None, "2024-01-08", timedelta(days=1)),
        ("2024-01-08T14:00", None, "2024-01-08T14:00", timedelta(minutes=1)),
        ("2024-01-08T14:00:05Z", "Asia/Tokyo", "2024-01-08T14:00:05", timedelta(seconds=1)),
        (
            "2024-01-08T14:00:05.25-03:30",
            None,
            "2024-01-08T17:30:05.25",
            timedelta(milliseconds=10),
        ),
        (
            "2024-01-08T14:00:05.123456+12:45",
            None,
            "2024-01-08T01:15:05.123456",
            timedelta(microseconds=1),
        ),
        ("2024-03-31", "Europe/London", "2024-03-31", timedelta(hours=23)),
        ("2024-10-27T01:30", "Europe/London", "2024-10-27T00:30", timedelta(minutes=61)),
        ("2024-10-27T02:30", "Europe/London", "2024-10-27T02:30", timedelta(minutes=1)),
    ],
)
def test_a_time_spans_its_own_precision(time, zone, start, length):
    spans = spans_of(np.array([time, ""], dtype="S"), zone and ZoneInfo(zone))
    found = [np.datetime64(int(end[0]), "us").item() for end in (spans.start, spans.end)]
    assert found == [datetime.fromisoformat(start), datetime.fromisoformat(start) + length]
    assert spans.stated.tolist() == [True, False]
