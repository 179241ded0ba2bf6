"""Users' text, made safe to show, and as it looks to a reader."""

import re
import unicodedata

# Control characters, line separators, marks that reorder text, and what XML cannot hold.
_UNSHOWN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# The curly quotes and the dashes that word processors put in.
_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---")


def plain(text: object) -> str:
    """Spell out the characters that would act on a terminal or a page."""
    return _UNSHOWN.sub(lambda found: ascii(found[0])[1:-1], str(text))


def skeleton(text: str) -> str:
    """What labels share if they differ only by case, width, a final stop or a mark's style."""
    return unicodedata.normalize("NFKC", text).casefold().translate(_TYPED).rstrip(".。")
