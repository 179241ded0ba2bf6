"""A formula's text as tokens, so that no parser has to know what a column may be called."""

import re
from typing import NamedTuple

from commoncurve.errors import CommonCurveError

MAX_LENGTH = 50_000
MAX_NESTING = 20

# Anything but space and ASCII punctuation: \w would leave out the vowel signs of Indic scripts.
_LETTER = r"[^\s\x00-\x2d/:-@\[-^`{-\x7f]"
_TOKEN = re.compile(
    r"`(?P<quoted>[^`]+)`"
    r"|(?P<text>\"[^\"]*\"|'[^']*')"
    rf"|(?P<number>(?>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?))(?!{_LETTER})"
    rf"|(?P<name>{_LETTER}+)"
    r"|(?P<symbol>\*\*|\S)"
)


class Token(NamedTuple):
    """`kind` is name, quoted (a name in backticks), text, number, or the symbol itself."""

    kind: str
    text: str


def tokenize(text: str) -> list[Token]:
    """Split text into tokens, and check its length and its parentheses."""
    if len(text) > MAX_LENGTH:
        raise CommonCurveError(
            f"The formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. "
            "Give many numeric columns with sparse=."
        )
    tokens = []
    depth = 0
    for match in _TOKEN.finditer(text):
        kind = str(match.lastgroup)
        value = match[kind]
        if kind == "symbol":
            kind = value = "^" if value == "**" else value
        if kind in ("`", '"', "'"):
            raise CommonCurveError(f"The formula has a {kind} that is not closed.")
        depth += (kind == "(") - (kind == ")")
        if depth < 0:
            raise CommonCurveError("The formula has a ) that was not opened.")
        if depth > MAX_NESTING:
            raise CommonCurveError(f"The formula nests parentheses more than {MAX_NESTING} deep.")
        tokens.append(Token(kind, value))
    if depth:
        raise CommonCurveError("The formula has a ( that is not closed.")
    return tokens


def group_calls(tokens: list[Token]) -> list[list[Token]]:
    """Gather each outermost call into one group. Every other token is a group of its own."""
    groups: list[list[Token]] = []
    depth = 0
    for token in tokens:
        if depth or (token.kind == "(" and groups and groups[-1][-1].kind == "name"):
            groups[-1].append(token)
            depth += (token.kind == "(") - (token.kind == ")")
        else:
            groups.append([token])
    return groups


def spell(tokens: list[Token]) -> str:
    """Write tokens without spaces or backticks."""
    return "".join(token.text for token in tokens)
