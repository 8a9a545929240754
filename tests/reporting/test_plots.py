import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trial_replay import replay
from trial_replay.auditing.context import AuditContext
from trial_replay.reporting.audit_plots import AuditPlots
from trial_replay.reporting.charts import axis, extremes, stretches


@given(st.integers(3, 50_000), st.data(), st.sampled_from([-1.0, 1.0]))
def test_a_lone_spike_survives_thinning(size, data, height):
    values, place = np.zeros(size), data.draw(st.integers(1, size - 2))
    values[place - 1 : place + 1] = np.nan, height
    kept = extremes(values, 50)
    assert {0, place, size - 1} <= set(kept)
    assert len(kept) <= 102


@given(st.sets(st.integers(0, 999)))
def test_stretches_cover_every_chosen_place(places):
    spans = stretches(np.isin(np.arange(1000), list(places)), 20)
    assert all(any(first <= place <= last for first, last in spans) for place in places)
    assert {end for span in spans for end in span} <= places


@pytest.mark.parametrize(
    ("low", "high", "labels"),
    [
        (0, 1, "0 0.5 1.0"),
        (-3, 3, "−2 0 2"),
        (0.041, 0.058, "0.045 0.050 0.055"),
        (0, 8000, "0 2,000 4,000 6,000 8,000"),
        (0, 1_000_000, "0 500k 1M"),
    ],
)
def test_ticks_are_round(low, high, labels):
    assert [tick.label for tick in axis(low, high, 4).ticks] == labels.split()


def heights(plot, style):
    """A drawn line, read back off its axis."""
    start, moves = dict(plot.paths)[f"line {style}"][1:].split("l")
    pixels = np.cumsum(np.array(f"{start} {moves}".replace("-", " -").split(), float)[1::2])
    top, bottom = plot.y_pixel([plot.y.high, plot.y.low])
    return np.interp(pixels, [top, bottom], [plot.y.high, plot.y.low])


def figures_of(ledger):
    replayed = replay(ledger)
    return AuditPlots(AuditContext(replayed, 0.001, replayed.record), [])


def test_lines_follow_a_trial_worked_by_hand(made):
    known = ["2024-01-01T02:30", "2024-01-01T01:30", "2024-01-02", "2024-01-02"]
    rows = [
        {"arm": arm, "outcome": 1, "known_at": at} for arm, at in zip("AABA", known, strict=True)
    ]
    figures = figures_of(made(rows, "AB"))
    plots = figures.probabilities()["A"] + figures.counts()["A"]
    expected = [
        ("pi", [1 / 2, 1 / 2, 2 / 3, 3 / 4]),
        ("q", [0.5] * 4),
        ("fraction", [1, 1, 2 / 3, 3 / 4]),
        ("ink", [0.5, 1, 0.5, 1]),
        ("fraction", [1, 2, 2, 3]),
        ("pending", [0, 1, 1, 0]),
    ]
    for plot, (style, values) in zip(plots, expected, strict=True):
        assert heights(plot, style) == pytest.approx(values, abs=0.01)


def test_each_stratum_has_its_own_line(made):
    rows = [
        {"arm": "A", "stratum": "xy"[n % 2], "outcome": n % 2, "known_at": f"2024-01-01T0{n}:30"}
        for n in range(6)
    ]
    pi = figures_of(made(rows, "AB", top='strata = ["x", "y"]')).probabilities()["A"][0]
    assert heights(pi, "series-0") == pytest.approx([1 / 2, 1 / 3, 1 / 4], abs=0.01)
    assert heights(pi, "series-1") == pytest.approx([1 / 2, 2 / 3, 3 / 4], abs=0.01)
