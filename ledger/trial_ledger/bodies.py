"""Events to stored bytes, and back."""

import json
import os
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from trial_ledger.errors import IntegrityError, described
from trial_ledger.events import EVENT, FORMAT_VERSION, Assignment, Event
from trial_ledger.schema import newer_format
from trial_ledger.times import now

SALT_DIGITS = 32
_WHITESPACE_AS_QUOTE = bytes.maketrans(b" \t\r\n", b'""""')


def encode(events: Sequence[Event], first_seq: int, actor: str) -> list[bytes]:
    """Each event's content, behind a fresh envelope."""
    stamp = b'"recorded_at":"%s","actor":%s' % (now().encode(), to_json(actor))
    salts = os.urandom(SALT_DIGITS // 2 * len(events)).hex().encode()
    return [
        b'{"v":%d,"seq":%d,"type":"%s",%s,"salt":"%s",%s%s%s'
        % (
            FORMAT_VERSION,
            first_seq + index,
            event.type.encode(),
            stamp,
            salts[index * SALT_DIGITS : (index + 1) * SALT_DIGITS],
            b"" if event.file is None else b'"file":%s,' % to_json(event.file),
            b"" if event.row is None else b'"row":%d,' % event.row,
            event.content()[1:],
        )
        for index, event in enumerate(events)
    ]


def decode(bodies: Sequence[bytes], first_seq: int) -> list[Event]:
    """Validate a page of bodies at speed, and look closely only when something seems off."""
    seqs = range(first_seq, first_seq + len(bodies))
    try:
        events: list[Event] = list(map(EVENT.validator.validate_json, bodies))
    except ValidationError:
        pass
    else:
        if [event.seq for event in events] == list(seqs) and _no_key_lost(bodies, events):
            return events
    return [_decode_one(body, seq) for body, seq in zip(bodies, seqs, strict=True)]


def _no_key_lost(bodies: Sequence[bytes], events: Sequence[Event]) -> bool:
    """Every key ends in a quote or a space, then a colon. If all were parsed, none repeats."""
    parsed = sum([len(event.__pydantic_fields_set__) for event in events]) + sum(
        [len(event.pi or ()) + len(event.q or ()) for event in events if type(event) is Assignment]
    )
    return b"".join(bodies).translate(_WHITESPACE_AS_QUOTE).count(b'":') == parsed


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object hook. Readers disagree on which of two equal keys wins, so neither may."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a JSON key is repeated")
    return fields


def _decode_one(body: bytes, seq: int) -> Event:
    try:
        fields = json.loads(body, object_pairs_hook=without_repeats)
        version = fields.get("v") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise newer_format(f"event {seq}", version)
        event = EVENT.validate_json(body)
    except ValidationError as error:
        raise IntegrityError(seq, f"it is not a valid event: {described(error)}") from error
    except (ValueError, RecursionError) as error:
        raise IntegrityError(seq, f"it is not valid JSON: {error}") from error
    if event.seq != seq:
        raise IntegrityError(seq, f"its body says it is event {event.seq}")
    return event
