"""A formula's text with every name, number and string replaced by a placeholder.

formulaic and `ast` then see only plain ASCII names. Neither can be given the real ones: formulaic
1.2.2 confuses `a b` in backticks with `a_b` and ends a string at a bracket, and Python refuses a
column called `class` or `a.b` and turns µ into μ.
"""

import re
from itertools import accumulate
from typing import NamedTuple

from commoncurve.errors import CommonCurveError

# Limits on the characters and the depth of brackets, which bound the parsers' time and recursion.
MAX_LENGTH = 50_000
MAX_NESTING = 20

# Anything but space and ASCII punctuation: \w would leave out the vowel signs of Indic scripts.
_LETTER = r"[^\s\x00-\x2d/:-@\[-^`{-\x7f]"
_WORD = re.compile(
    r"`(?P<quoted>[^`]+)`"
    r"|(?P<text>\"[^\"]*\"|'[^']*')"
    rf"|(?P<number>(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)(?!{_LETTER})"
    rf"|(?P<name>{_LETTER}+)"
)


class Word(NamedTuple):
    """`kind` is name, quoted (a name in backticks), text (with its quotes) or number."""

    kind: str
    text: str


def blanked(formula: str) -> str:
    """The text with an x for each character of a name, number or string."""
    return _WORD.sub(lambda found: "x" * len(found[0]), formula)


class Masked:
    """`text` is the formula with `_3` for word 3, single spaces, and `**` for `^`."""

    def __init__(self, formula: str) -> None:
        """Mask the words, and refuse stray symbols, unmatched brackets or too much to parse."""
        if len(formula) > MAX_LENGTH:
            raise CommonCurveError(
                f"The formula has {len(formula):,} characters, and the limit is {MAX_LENGTH:,}. "
                "Give many numeric columns with sparse=."
            )
        self._words: dict[str, Word] = {}
        text = " ".join(_WORD.sub(self._mask, formula).replace("^", "**").split())
        self.text = re.sub(r"(_\d+) \(", self._join_call, text)
        if stray := re.search(r"[^\w\s~+\-*/:(),=\[\]<>!&|]", text):
            problem = "that is not closed" if stray[0] in "`'\"" else "that it cannot use"
            raise CommonCurveError(
                f"The formula has a {stray[0]!r} {problem}. A column's name that holds symbols "
                "goes in backticks."
            )
        depths = list(accumulate(((c == "(") - (c == ")") for c in text), initial=0))
        if min(depths) < 0:
            raise CommonCurveError("The formula has a ) that was not opened.")
        if depths[-1]:
            raise CommonCurveError("The formula has a ( that is not closed.")
        if max(depths) > MAX_NESTING:
            raise CommonCurveError(f"The formula nests parentheses more than {MAX_NESTING} deep.")

    def word(self, piece: str) -> Word:
        """The word that a placeholder stands for, or a blank one for any other piece of text."""
        return self._words.get(piece, Word("", ""))

    def spell(self, piece: str) -> str:
        """A piece of `text` as the user wrote it, less spaces and backticks."""
        piece = piece.replace("**", "^").replace(" ", "")
        return re.sub(r"_\d+", lambda found: self._words[found[0]].text, piece)

    def _mask(self, found: re.Match[str]) -> str:
        placeholder = f"_{len(self._words)}"
        self._words[placeholder] = Word(str(found.lastgroup), found[str(found.lastgroup)])
        return f" {placeholder} "

    def _join_call(self, found: re.Match[str]) -> str:
        return f"{found[1]}(" if self._words[found[1]].kind == "name" else found[0]
