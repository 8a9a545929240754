"""Matching names as people type them."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from typing import Generic, TypeVar

NEAR = 0.73
"""How alike two names are when one is probably meant as the other: eligibility for eligible."""

Meaning = TypeVar("Meaning")


def folded(name: str) -> str:
    """Without differences of letter case, spacing or width, and with 12.0 as 12."""
    name = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", name)


def squashed(name: str) -> str:
    """Letters and digits only, so that `Known At` is `known_at`."""
    return "".join(filter(str.isalnum, folded(name)))


def nearest(name: str, wanted: Iterable[str]) -> str | None:
    """The wanted name that this one is probably a slip for."""
    names = {squashed(each): each for each in wanted}
    close = get_close_matches(squashed(name[:100]), names, 1, NEAR)
    return names[close[0]] if close else None


class Vocabulary(Generic[Meaning]):
    """What each word means. A loose spelling counts only while it has one meaning."""

    def __init__(self, meanings: Mapping[str, Meaning]) -> None:
        self.meanings = meanings
        self._by_spelling: dict[Callable[[str], str], dict[str, set[Meaning]]] = {}
        for spell in (str, folded, squashed):
            known = self._by_spelling[spell] = {}
            for word, meaning in meanings.items():
                known.setdefault(spell(word), set()).add(meaning)

    def find(self, word: str, *, punctuation: bool = True) -> Meaning:
        for spell in (str, folded) if punctuation else (str, folded, squashed):
            if len(found := self._by_spelling[spell].get(spell(word), ())) == 1:
                return next(iter(found))
        raise KeyError(word)
