"""The error and the warning that users see, and how their text is quoted to them."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches

# Control characters, line separators, marks that reorder text, and what XML cannot hold.
_UNSHOWN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# The curly quotes and the dashes that word processors put in.
_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---")


class CommonCurveError(ValueError):
    """Input that cannot be used. The message names the column, site, file or option at fault."""


class CommonCurveWarning(UserWarning):
    """The result is valid, but something about it may surprise."""


def nearest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the known name closest to `name`, or an empty string."""
    folded = {candidate.casefold(): candidate for candidate in known}
    matches = get_close_matches(name.casefold(), folded, n=1)
    return f" Did you mean {folded[matches[0]]!r}?" if matches else ""


def listing(names: Iterable[object], most: int = 5) -> str:
    """Quote the first few names, and count the rest. One takes no more room than its count."""
    quoted = [repr(name) for name in names]
    if len(quoted) <= most + 1:
        return ", ".join(quoted)
    return f"{', '.join(quoted[:most])} and {len(quoted) - most:,} more"


def all_of(names: Iterable[object]) -> str:
    """Quote every name, as a list to choose from must."""
    return ", ".join(map(repr, names))


def plain(text: object) -> str:
    """Spell out the characters that would act on a terminal or a page."""
    return _UNSHOWN.sub(lambda found: ascii(found[0])[1:-1], str(text))


def skeleton(text: str) -> str:
    """What labels share if they differ only by case, width, a final stop or a mark's style."""
    return unicodedata.normalize("NFKC", text).casefold().translate(_TYPED).rstrip(".。")
