"""The live draw: from a secret seed and an allocation number to an arm. A permanent format."""

import hmac
from collections.abc import Sequence


def _mac(seed: bytes, *parts: bytes) -> bytes:
    """Each part follows its length, so that no two lists of parts give the same message."""
    message = b"".join(len(part).to_bytes(8, "big") + part for part in parts)
    return hmac.digest(seed, message, "sha256")


def commitment_to(seed: bytes, trial: str) -> str:
    """Return the hash that binds a trial to its seed without revealing it, in hexadecimal."""
    return _mac(seed, b"trial-ledger/commitment/1", trial.encode()).hex()


def uniform(seed: bytes, trial: str, number: int) -> float:
    """Return u in [0, 1). It depends on nothing that a recruiter can choose, like an id or a time."""
    mac = _mac(seed, b"trial-ledger/draw/1", trial.encode(), number.to_bytes(8, "big"))
    return (int.from_bytes(mac[:8], "big") >> 11) / 2**53


def pick(q: Sequence[float], u: float) -> int:
    """Return the first arm whose running sum of q exceeds u, or else the last with q above 0."""
    total, last = 0.0, 0
    for arm, chance in enumerate(q):
        if chance > 0:
            total, last = total + chance, arm
            if u < total:
                break
    return last
