import json
from itertools import count

import pytest

from trial_ledger.errors import InputError
from trial_ledger.merkle import Tree
from trial_ledger.store import Ledger
from trial_replay.intake import import_folder

DESIGN = """trial = "T"
arms = ["A", "B"]
[outcome]
model = "binary"
better = "higher"
[allocation]
rule = "power"
"""


class Trial:
    """A folder and a ledger. Keywords name files: `outcomes_csv` is outcomes.csv."""

    design = DESIGN
    recorded = DESIGN + '[updates]\nwhen = "recorded"\n'
    normal = DESIGN.replace('"binary"', '"normal"\nsd = 1\nprior = { mean = 0, sd = 1 }')

    def __init__(self, folder):
        self.folder, self.ledger = folder, folder.with_suffix(".db")
        folder.mkdir()
        self.write(design_toml=DESIGN)

    def write(self, **files):
        for name, content in files.items():
            content = content.encode() if isinstance(content, str) else content
            (self.folder / ".".join(name.rsplit("_", 1))).write_bytes(content)
        return self

    def run(self, **options):
        return import_folder(self.ledger, self.folder, **options)

    def refusal(self, **options):
        """The message of an import that must fail, and leave the ledger as it was."""
        before = self.ledger.exists() and self.ledger.read_bytes()
        with pytest.raises(InputError) as caught:
            self.run(**options)
        assert (self.ledger.exists() and self.ledger.read_bytes()) == before
        return str(caught.value)

    def events(self, kind=None):
        if not self.ledger.exists():
            self.run()
        with Ledger(self.ledger) as ledger:
            events = [event for page in ledger.read(Tree()) for event in page]
        return [event for event in events if kind in (None, event.type)]

    def facts(self):
        """What was recorded, apart from where it came from."""
        return [
            {"type": event.type} | json.loads(event.content())
            for event in self.events()
            if event.type != "import"
        ]


@pytest.fixture
def trial(tmp_path):
    numbers = count()
    return lambda **files: Trial(tmp_path / f"trial{next(numbers)}").write(**files)


@pytest.fixture
def designs():
    return Trial
