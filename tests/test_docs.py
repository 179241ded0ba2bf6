"""The examples run, page by page in an empty folder, and the manual builds."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest
import typer
from matplotlib import pyplot

from commoncurve import cli

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block that opens with ```python title="sketch" does not match.
EXAMPLE = re.compile(r"^```python *\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    try:
        for block in EXAMPLE.finditer(text):
            above = "\n" * text.count("\n", 0, block.start(1))  # So errors give the page's line.
            exec(compile(above + block[1], str(page), "exec"), names)
    finally:
        pyplot.close("all")


def test_the_manual_builds_strictly(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_option_of_fit_is_documented():
    text = (ROOT / "docs" / "command-line.md").read_text("utf-8")
    parameters = typer.main.get_command(cli.app).commands["fit"].params
    options = [name for parameter in parameters for name in parameter.opts if name[:2] == "--"]
    assert len(options) > 20
    assert [name for name in options if f"`{name}" not in text] == []


DESIGN = (ROOT / "docs" / "design.md").read_text("utf-8")


def test_the_files_that_the_design_names_exist():
    paths = set(re.findall(r"`(\w+/[\w/.]*)`", DESIGN))
    places = [ROOT, ROOT / "src" / "commoncurve"]
    exists = [
        (p, (at / f"{p}{end}").exists()) for p in paths for at in places for end in ("", ".py")
    ]
    assert len(paths) > 50 and paths == {path for path, found in exists if found}


def test_each_recipe_is_all_that_its_worked_example_does():
    recipes = re.findall(
        r"^\| A.*? \| `(\w+)` \| (.*?) \| `(\w+)` \| `(tests/.*?)` \|$", DESIGN, re.M
    )
    assert len(recipes) == len(list((ROOT / "tests" / "seams").glob("test_*.py")))
    for base, methods, registry, path in recipes:
        text = (ROOT / path).read_text("utf-8")
        added = next(node for node in ast.parse(text).body if isinstance(node, ast.ClassDef))
        given = [node.name for node in added.body if isinstance(node, ast.FunctionDef)]
        assert [ast.unparse(each) for each in added.bases] == [base]
        assert given == re.findall(r"`(\w+)`", methods) and f"setitem({registry}," in text
