"""Simulated trials in the import format, with the truth about each.

Nothing here imports `trial_ledger` or `trial_replay`: the rules, π and the passing of time are
written a second time, as plainly as possible, so that agreement with the audit means something.
"""
