"""When two spellings are the same label."""

import re
import unicodedata


def without_decimals(label: str) -> str:
    """Turn 1.0, as spreadsheets and pandas write the class 1, back into 1."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)


def label_key(label: object) -> str:
    """Return a form that ignores letter case, Unicode normalization and spacing."""
    text = without_decimals(" ".join(str(label).split()))
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold())
