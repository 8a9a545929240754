"""The words that a record may give as its reason for stopping. Any other text decides nothing."""

RULE_REASONS = ("superiority", "inferiority", "equivalence", "futility", "worst")
"""Each claims that the stopping rule of that name ended the trial."""
OTHER_REASONS = ("safety", "operational")
"""These claim no rule."""

_NO_STOP = {
    *("", "-", "--", "–", "—", ".", "0", "0.0", "f", "false", "n", "no"),
    *("na", "n/a", "<na>", "nan", "nil", "none", "null"),
    *("continue", "continued", "continues", "continuing", "ongoing", "not stopped", "no stop"),
}


def stop_reason(text: str | None) -> str | None:
    """Return None for any way of writing "no", a known reason in lower case, or else the text."""
    word = (text or "").strip().casefold()
    if word in _NO_STOP:
        return None
    return word if word in RULE_REASONS + OTHER_REASONS else text
