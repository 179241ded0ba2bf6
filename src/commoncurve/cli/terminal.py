"""Printing. Text is never read as markup, and control characters are spelt out."""

import typer

from commoncurve.errors import plain


def say(text: str) -> None:
    """Print to standard output."""
    typer.echo(_lines(text))


def complain(text: str) -> None:
    """Print to standard error."""
    typer.echo(_lines(text), err=True)


def _lines(text: str) -> str:
    return "\n".join(map(plain, text.split("\n")))
