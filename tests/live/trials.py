from trial_ledger.design import Design
from trial_ledger.files import write_new
from trial_ledger.listing import read_log
from trial_replay.live import LiveTrial, init

SEED = bytes(range(32))


def design(allocation=(), **keys):
    usual = {
        "trial": "simulated",
        "arms": ["A", "B"],
        "outcome": {"model": "binary", "better": "higher"},
        "allocation": {"rule": "power", **dict(allocation)},
    }
    return Design.model_validate(usual | keys)


def start(folder, design):
    """A live trial in trial.db, with a known seed in seed."""
    write_new(folder / "seed", SEED.hex(), secret=True)
    init(folder / "trial.db", design, folder / "seed")
    return LiveTrial(folder / "trial.db", folder / "seed")


def events(folder, kind=None):
    return [event for _, event in read_log(folder / "trial.db") if kind in (None, event.type)]
