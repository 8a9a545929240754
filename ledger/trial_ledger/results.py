"""The base of every typed answer, which commands print as text or as JSON."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Part(BaseModel):
    """A piece of a result. A figure that does not exist is None, or NaN written as null."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Result(Part):
    """A whole result. `version` is that of its JSON form."""

    version: Literal[1] = 1
