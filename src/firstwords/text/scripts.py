"""Facts about writing systems and languages, from Unicode's data and from ISO 639."""

from functools import cache

import regex

# Unicode marks the scripts without spaces by how their lines may break: anywhere, or where a
# dictionary allows. Korean's bare letters and full-width Latin break so too, and Tibetan does not.
UNSPACED = (
    r"(?=[\p{L}\p{M}\p{Nl}])(?![\p{Hangul}\p{Latin}])"
    r"[\p{Line_Break=SA}\p{Line_Break=ID}\p{Line_Break=CJ}\p{Line_Break=AK}\p{Han}\p{Tibetan}]"
)
_UNSPACED = regex.compile(UNSPACED)


def is_unspaced(text: str) -> bool:
    """Return whether the text has letters of a script that does not put spaces between words."""
    return not text.isascii() and _UNSPACED.search(text) is not None


@cache
def base_language(code: str) -> str | None:
    """Return the shortest code of a language, as `hy` for `hye`, or None if ISO 639 lacks it."""
    if code == "en":  # which saves the import
        return code
    from langcodes import Language, tag_is_valid

    if not tag_is_valid(code):
        return None
    return Language.get(code).prefer_macrolanguage().language or "und"
