"""Small trials that the audit once got wrong."""

from math import sqrt
from statistics import NormalDist

from folders import design_of
from trial_replay import audit


def test_a_normal_record_that_fits_one_order_of_ties_is_ambiguous(ledger_of):
    """Both tied outcomes lie below the arm's median, so its extreme histories hold both or neither."""
    outcomes = [(1, "01"), (-1, "01"), (9, "20"), (9, "20"), (9, "20")]
    rows = [
        {"participant": str(number), "arm": "A", "assigned_at": "2024-01-01"}
        | {"outcome": outcome, "known_at": f"2024-01-{day}"}
        for number, (outcome, day) in enumerate(outcomes)
    ]
    pi = NormalDist().cdf(0.5 / sqrt(1 / 2 + 1))
    rows[2] |= {"q_A": f"{pi:.4f}", "q_B": f"{1 - pi:.4f}"}
    model = {"model": "normal", "better": "higher", "sd": 1, "prior": {"mean": 0, "sd": 1}}
    design = design_of(outcome=model, top={"records": {"draws": "exact"}})
    assert audit(ledger_of(design, assignments=rows)).checks["q"] == "ambiguous"
