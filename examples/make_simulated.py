"""Writes the tables of examples/simulated. It uses nothing of trial-ledger's own."""

import csv
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from scipy.stats import beta

ARMS, TRUE_RATES = ["Control", "Low", "Medium", "High"], [0.30, 0.33, 0.43, 0.40]
SIZE, BURN_IN, CONTROL_SHARE, FLOOR = 800, 80, 0.3, 0.05
FAULTY, STALE_BY = range(350, 500), timedelta(days=8)


def chance_of_being_best(successes, failures):
    nodes, weights = np.polynomial.legendre.leggauss(600)
    posterior, x = beta(1 + successes[:, None], 1 + failures[:, None]), (nodes + 1) / 2
    below = np.maximum(posterior.cdf(x), 1e-70)
    return (posterior.pdf(x) * below.prod(0) / below) @ weights / 2


def chance_of_assignment(pi):
    weights, floored = np.sqrt(pi[1:]), np.zeros(3, dtype=bool)
    for _ in weights:
        rest = 1 - CONTROL_SHARE - FLOOR * floored.sum()
        q = np.where(floored, FLOOR, rest * weights / weights[~floored].sum())
        floored |= q < FLOOR
    return np.append(CONTROL_SHARE, q)


def write(name, header, rows):
    with (Path(__file__).parent / "simulated" / name).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def main():
    random, now = np.random.default_rng(2024), datetime(2024, 1, 8, 9)
    assignments, outcomes = [], []
    for number in range(SIZE):
        now += timedelta(seconds=int(600 + random.exponential(14 * 3600)))
        cutoff, counts = now - STALE_BY * (number in FAULTY), np.zeros((2, len(ARMS)))
        for _, arm, outcome, known_at in outcomes:
            counts[outcome, arm] += known_at < cutoff
        pi = chance_of_being_best(counts[1], counts[0])
        q = np.full(4, 0.25) if number < BURN_IN else chance_of_assignment(pi)
        arm, participant = random.choice(4, p=q), f"S{number + 1:04}"
        assignments.append(
            [participant, now.isoformat(), ARMS[arm], *(f"{p:.4f}" for p in (*pi, *q))]
        )
        known_at = now + timedelta(seconds=int(random.uniform(14, 21) * 86400))
        outcomes.append((participant, arm, int(random.random() < TRUE_RATES[arm]), known_at))
    figures = [f"{name}_{arm}" for name in ("pi", "q") for arm in ARMS]
    write("assignments.csv", ["participant", "assigned_at", "arm", *figures], assignments)
    rows = [
        (participant, outcome, known_at.isoformat())
        for participant, _, outcome, known_at in outcomes
    ]
    write("outcomes.csv", ["participant", "outcome", "known_at"], rows)


if __name__ == "__main__":
    main()
