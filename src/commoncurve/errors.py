"""The error and the warning that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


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
    """Quote the first few names, and count the rest."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
