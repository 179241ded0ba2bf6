"""Names and numbers as text."""

import math
import textwrap
from collections.abc import Sequence

WIDTH = 80


def clip(text: str, most: int = 40) -> str:
    """Shorten a long name in its middle, since names often differ only at one end."""
    half = (most - 3) // 2
    return text if len(text) <= most else f"{text[:half]}...{text[-half:]}"


def clip_apart(names: Sequence[str], most: int) -> list[str]:
    """Shorten names so that they still differ: by dropping a common start, or else by numbers."""
    letters = enumerate(zip(*names, strict=False))
    shared = next((place for place, column in letters if len(set(column)) > 1), 0)
    for found in names, [f"...{name[max(shared - 6, 0) :]}" for name in names]:
        if len(set(short := [clip(name, most) for name in found])) == len(set(names)):
            return short
    return [f"{k}: {clip(name, most - 4)}" for k, name in enumerate(names, 1)]


def wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def number(value: float, error: float = math.nan) -> str:
    """Round to the second digit of `error` or, with none, to three digits. NaN is a dash."""
    if math.isnan(value):
        return "-"
    if math.isinf(value):
        return str(value)
    unit = error if 0 < error < math.inf else abs(value) / 10 or 10
    decimals = max(0, 1 - math.floor(math.log10(unit)))
    if decimals > 6 or abs(value) >= 1e12:
        return f"{value:.4g}"
    return f"{value:z,.{decimals}f}"


def interval(lower: float, upper: float, error: float) -> str:
    return "-" if math.isnan(lower) else f"{number(lower, error)} to {number(upper, error)}"


def exact(value: float) -> str:
    """A value of a smooth's variable, with enough digits for a timestamp."""
    return f"{value:z.12g}"


def p_value(value: float) -> str:
    if math.isnan(value):
        return "-"
    return "<0.001" if value < 0.001 else f"{value:.{3 if value < 0.1 else 2}f}"


def degrees(value: float) -> str:
    """Degrees of freedom, whose fraction matters only where they are few."""
    if math.isnan(value):
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 1):g}"


def upper_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def percent(level: float) -> str:
    return f"{100 * level:g}%"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def some(names: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    """List the first few names, and count the rest."""
    if len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most:,} more"]
    last = " and " if separator == ", " else f"{separator}and "
    return last.join(filter(None, [separator.join(names[:-1]), *names[-1:]]))
