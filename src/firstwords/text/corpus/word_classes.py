"""Maps tags to the twelve universal word classes (Petrov et al., 2012), in CLIMB's order."""

NAMES = ("NOUN", "VERB", "ADJ", "ADV", "PRON", "DET", "ADP", "NUM", "CONJ", "PRT", "PUNCT", "X")
# The letter by which each class is stored beside the text.
LETTERS = "NVJRPDAMCT.X"
PUNCTUATION, OTHER = NAMES.index("PUNCT"), NAMES.index("X")

# Universal Dependencies' tags, and those of CHAT's %mor tier.
_TAGS = {
    "NOUN": "noun propn n",
    "VERB": "verb aux v cop mod",
    "ADJ": "adj",
    "ADV": "adv int post",
    "PRON": "pron pro rel det:poss",
    "DET": "det qn",
    "ADP": "adp sconj prep conj comp",
    "NUM": "num det:num",
    "CONJ": "cconj coord",
    "PRT": "part inf neg poss",
    "PUNCT": "punct cm beg end bq eq",
}
_LETTERS = {tag: LETTERS[NAMES.index(name)] for name in _TAGS for tag in _TAGS[name].split()}


def letter_of(tag: str) -> str:
    """Return a tag's class letter, ignoring prefixes (`un#`) and unknown subtypes (`n:prop`)."""
    tag = tag.lower().rpartition("#")[2]
    return _LETTERS.get(tag) or _LETTERS.get(tag.partition(":")[0], LETTERS[OTHER])
