"""Every example shows what it gives today, and the manual builds."""

import ast
import inspect
import re
import subprocess
import sys

import pytest
import typer

import commoncurve as cc
from commoncurve import cli
from commoncurve.report.comparison import Comparison
from scripts import examples, tables

ROOT = examples.ROOT
STALE = "Run `make docs`, and check the text around what changes."


@pytest.mark.parametrize("path", examples.sources(), ids=lambda p: f"{p.parent.name}/{p.name}")
def test_the_examples_show_their_results(path, request):
    data = request.getfixturevalue("shared") if examples.needs_data(path) else None
    text = path.read_text("utf-8")
    assert examples.refreshed(path, data) == text, STALE
    blocks = filter(examples.runs, examples.BLOCK.finditer(text))
    assert all(block["shown"] or block["image"] for block in blocks)
    assert path.name == "mistakes.md" or not re.search(r"(?m)^ *CommonCurveError: ", text)


def test_a_stale_result_is_found_but_a_last_digit_is_not(tmp_path):
    page = tmp_path / "page.md"
    block = "```python\nprint('se', 0.125, 30)\n```\n\n```text\n{}\n```\n"
    for shown, stale in {
        "se 0.126 30": 0,
        "se 0.128 30": 1,
        "se 0.125 31": 1,
        "sd 0.125 30": 1,
    }.items():
        page.write_text(block.format(shown))
        assert examples.refreshed(page) == block.format("se 0.125 30" if stale else shown)


def test_the_table_of_features_is_what_they_do():
    text = (ROOT / "docs" / "features.md").read_text("utf-8")
    assert tables.regenerated(text) == text, STALE


def test_every_public_function_has_an_example():
    homes = [cc.Fit, cc.Fits, Comparison, cc.CommonCurveRegressor, cc.datasets, cc.study, cc]
    found = [getattr(home, name) for home in homes for name in dir(home) if name[0] != "_"]
    ours = [f for f in found if inspect.isfunction(f) and f.__module__.startswith("commoncurve")]
    assert len(ours) > 55
    assert [f.__qualname__ for f in ours if ">>>" not in f.__doc__] == []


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


def test_no_guide_uses_a_word_of_the_glossary():
    glossary = re.search(r"\| Word \|.*?\n\n", DESIGN, re.DOTALL)[0].splitlines()[2:-1]
    words = "|".join(word.strip() for row in glossary for word in row.split("|")[1].split(","))
    nav = (ROOT / "mkdocs.yml").read_text("utf-8").partition("- Reference:")[0]
    pages = re.findall(r": (\S+\.md)", nav)
    assert len(pages) > 25 and "rung" in words
    for page in pages:
        assert not re.findall(rf"(?i)\b({words})\b", (ROOT / "docs" / page).read_text("utf-8")), (
            page
        )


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
