"""Run the manual's examples, and write what each gives below it.

    python -m scripts.examples [PAGE ...] [--data FOLDER]

In a page, a `python` block runs, and so does a `console` block of `commoncurve` commands. What it
prints goes in the `text` block that follows, and what it draws in the image after that. A block
with a title does not run, and one whose title is a TOML file's name is saved under it. A `text`
block with a title may differ in its numbers. The case studies need their files in `--data`. In a
docstring, each `>>>` statement runs, after those of `Fit`.
"""

import argparse
import contextlib
import io
import os
import re
import shlex
import tempfile
import textwrap
import warnings
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any
from unittest import mock

import matplotlib
import pandas as pd
from matplotlib import pyplot

import commoncurve as cc
from commoncurve import cli

ROOT = Path(__file__).resolve().parents[1]
WIDTH = 100
BLOCK = re.compile(
    r'^```(?P<language>python|console|toml)(?: title="(?P<title>.*)")?\n(?P<code>(?s:.*?))^```\n'
    r"(?:\n```text(?P<caption>.*)\n(?P<shown>(?s:.*?))^```\n)?"
    r"(?P<image>\n!\[.*\]\((?P<path>.*)\)\n)?",
    re.MULTILINE,
)
STATEMENT = re.compile(
    r'^(?P<indent> +)(?P<code>>>> .*\n(?: +\.\.\. .*\n)*)(?P<shown>(?: +(?!>>>|""")\S.*\n)*)',
    re.MULTILINE,
)
DOCSTRING = re.compile(r'""".*?"""', re.DOTALL)
NUMBER = re.compile(r"(-?\d[\d,]*(?:\.\d*)?(?:e[-+]?\d+)?)")
READS = re.compile(r'"(\w+\.csv\.gz)"')


def sources() -> list[Path]:
    """The pages and the modules that have examples."""
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    modules = sorted((ROOT / "src").rglob("*.py"))
    return [
        *(page for page in pages if any(map(runs, BLOCK.finditer(page.read_text("utf-8"))))),
        *(module for module in modules if STATEMENT.search(module.read_text("utf-8"))),
    ]


def runs(block: re.Match[str]) -> bool:
    ours = all(words[0] == "commoncurve" for words in _commands(block["code"]))
    return not block["title"] and (block["language"] == "python" or ours)


def needs_data(path: Path) -> bool:
    return path.suffix == ".md" and bool(READS.search(path.read_text("utf-8")))


def refreshed(path: Path, data: Path | None = None, draw: bool = False) -> str:
    """The file's text with today's results, where they differ by more than rounding."""
    text = path.read_text("utf-8")
    if path.suffix == ".py":
        return _in_docstrings(text)
    with _empty_folder():
        for name in set(READS.findall(text)) if data else ():
            Path(name).symlink_to(data / name)
        names = {"__name__": "__main__"}
        return BLOCK.sub(lambda block: _in_page(block, names, path.parent if draw else None), text)


def alike(shown: str, found: str, any_numbers: bool = False) -> bool:
    """Another processor may change a result's last digit."""
    old, new = (NUMBER.split(" ".join(text.split())) for text in (shown, found))
    if old[::2] != new[::2]:
        return False
    numbers = ([Decimal(each.replace(",", "")) for each in parts[1::2]] for parts in (old, new))
    return any_numbers or all(map(_near, *numbers))


def _near(old: Decimal, new: Decimal) -> bool:
    """Counts must be equal. A tiny p-value need only have its order of magnitude."""
    if 0 < old < Decimal("1e-4") and new > 0:
        return abs(old.log10() - new.log10()) < 1
    last = min(int(each.as_tuple().exponent) for each in (old, new))
    return old == new or (last < 0 and abs(old - new) <= Decimal(10) ** last + abs(old) / 1000)


@contextlib.contextmanager
def _empty_folder() -> Iterator[None]:
    matplotlib.use("agg")
    pyplot.close("all")
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        mock.patch.dict(os.environ, COMMONCURVE_RECORDS=f"{folder}/records", COLUMNS=str(WIDTH)),
        pd.option_context("display.width", WIDTH, "display.max_columns", None),
    ):
        yield


def _printed(work: Callable[[], object]) -> str:
    """What a user would see, with the package's warnings and any refusal."""

    def say(problem: object, *_: object) -> None:
        print(textwrap.fill(f"{type(problem).__name__}: {problem}", WIDTH - 12))

    with contextlib.redirect_stdout(io.StringIO()) as out, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("default", cc.CommonCurveWarning)
        warnings.showwarning = say  # type: ignore[assignment]
        try:
            work()
        except cc.CommonCurveError as error:
            say(error)
    return "".join(f"{line.rstrip()}\n" for line in out.getvalue().rstrip().splitlines())


def _commands(code: str) -> list[list[str]]:
    lines = code.replace("\\\n", " ").splitlines()
    return [shlex.split(line[2:], comments=True) for line in lines if line[:2] == "$ "] or [[""]]


def _in_page(block: re.Match[str], names: dict[str, Any], folder: Path | None) -> str:
    code = block["code"]
    if (block["title"] or "").endswith(".toml"):
        Path(block["title"]).write_text(code, "utf-8")
    if not runs(block):
        return block[0]
    if block["language"] == "python":
        found = _printed(lambda: exec(code, names))
    else:
        found = _printed(lambda: [cli.app(c[1:], standalone_mode=False) for c in _commands(code)])
    if bool(block["image"]) != bool(pyplot.get_fignums()):
        raise AssertionError(f"A figure and its image must go together:\n{code}{found}")
    if block["image"] and folder:
        pyplot.savefig(folder / block["path"], dpi=110, metadata={"Software": None})
    pyplot.close("all")
    if alike(block["shown"] or "", found, any_numbers=bool(block["caption"])):
        return block[0]
    result = f"\n```text{block['caption'] or ''}\n{found}```\n" if found else ""
    return f"```{block['language']}\n{code}```\n{result}{block['image'] or ''}"


def _in_docstrings(text: str) -> str:
    def fresh(statement: re.Match[str], names: dict[str, Any]) -> str:
        code = re.sub(r"(?m)^ *(>>>|\.\.\.) ", "", statement["code"])
        found = _printed(lambda: exec(compile(code, "<example>", "single"), names))
        pyplot.close("all")
        if alike(statement["shown"], found):
            return statement[0]
        indent = statement["indent"]
        return indent + statement["code"] + textwrap.indent(re.sub(r"\n+", "\n", found), indent)

    def run(docstring: str, names: dict[str, Any]) -> str:
        with _empty_folder():
            return STATEMENT.sub(lambda statement: fresh(statement, names), docstring)

    given: dict[str, Any] = {}
    run(textwrap.indent(cc.Fit.__doc__ or "", " "), given)
    return DOCSTRING.sub(lambda docstring: run(docstring[0], dict(given)), text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.examples", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="by default, all that have examples")
    parser.add_argument("--data", type=Path, help="the folder of the case studies' files")
    given = parser.parse_args()
    for path in [file.resolve() for file in given.files] or sources():
        if needs_data(path) and not given.data:
            print(f"{path.name} needs --data, and was left as it is")
            continue
        path.write_text(refreshed(path, given.data and given.data.resolve(), draw=True), "utf-8")


if __name__ == "__main__":
    main()
