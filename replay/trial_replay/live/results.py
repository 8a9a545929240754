"""What live recording returns."""

from pydantic import Field

from trial_ledger.results import Result

_ONLY_IF_ASKED = Field(
    None, description="Only if asked for, since it unblinds.", exclude_if=lambda value: not value
)


class Recorded(Result):
    """What a request added to the ledger."""

    added: bool = Field(description="False if the ledger already held this, as after a retry.")
    event: int = Field(description="The seq of the event that records it.")
    summary: str


class Assigned(Result):
    """A participant's arm."""

    added: bool = Field(description="False if the participant had already been assigned.")
    event: int
    participant: str
    arm: str
    number: int = Field(description="The allocation number, from 1.")
    pi: dict[str, float] | None = _ONLY_IF_ASKED
    target: dict[str, float] | None = _ONLY_IF_ASKED
    q: dict[str, float] | None = _ONLY_IF_ASKED
