"""Users' text, made safe to show."""

import re

# Control characters, line separators, marks that reorder text, and what XML cannot hold.
_UNSHOWN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def plain(text: object) -> str:
    """Spell out the characters that would act on a terminal or a page."""
    return _UNSHOWN.sub(lambda found: ascii(found[0])[1:-1], str(text))
