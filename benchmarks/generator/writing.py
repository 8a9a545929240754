"""The ways in which honest systems write probabilities."""

from math import floor, nextafter

import numpy as np

from .rules import Shares

STYLES = ("places", "significant", "truncated", "padded", "noisy", "remainder", "single")


def written(shares: Shares, style: str, digits: int | None) -> dict[str, str]:
    """Each arm's cell. With no `digits`, the number is written in full."""
    cells = {arm: _cell(share, style, digits) for arm, share in shares.items()}
    if style == "remainder" and digits:
        *others, last = cells
        cells[last] = f"{1 - sum(float(cells[arm]) for arm in others):z.{digits}f}"
    return cells


def _cell(value: float, style: str, digits: int | None) -> str:
    if style == "single":
        return repr(float(np.float32(value)))
    if digits is None:
        return repr(value)
    match style:
        case "significant":
            return f"{value:.{digits}g}"
        case "truncated":
            value = floor(value * 10**digits + 1e-9) / 10**digits
        case "padded":
            return f"{value:.{digits}f}000"
        case "noisy":
            rounded = round(value, digits)
            return repr(nextafter(rounded, 0) if 0.1 < rounded < 0.2 else 1 - (1 - rounded))
    return f"{value:.{digits}f}"
