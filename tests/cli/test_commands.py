import dataclasses
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from commoncurve import cli
from commoncurve.report import sections
from genotypes import cohort, write_bed

TABLES = ("curve.csv", "coefficients.csv", "table.csv", "term_tests.csv", "extremes.csv")
NAMES = (*TABLES, "nonlinearity.csv", "fit.json", "report.html")
MODEL = ["fit", "y ~ s(w) + x", "visits.csv", "--site", "site"]


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(size=(300, 3)), columns=["w", "v", "x"])
    table["site"] = ["=1+1", "[bold]b", "<b>x</b>"] * 100
    table["y"] = np.sin(6 * table["w"]) - table["x"] + rng.normal(size=300)
    table.to_csv("visits.csv", index=False)
    return table


@pytest.fixture
def run(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            cli.main(arguments)
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def earlier(rows, monkeypatch):
    """Earlier output, and a report that costs nothing to draw."""
    monkeypatch.setattr(sections, "report", lambda *_: "page")
    Path("out").mkdir()
    for name in NAMES:
        Path("out", name).write_text("earlier")
    return dict.fromkeys(NAMES, "earlier")


def contents():
    return {path.name: path.read_text() for path in Path("out").iterdir()}


def modules_loaded(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "commoncurve", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout, set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))


def test_fit_prints_and_writes_what_the_library_gives(rows, run):
    code, out, err = run(*MODEL, "--out", "a/b", "--level", "0.9", "--reference", "0.5")
    assert (code, err) == (0, "")
    assert all(text in out for text in ("90% interval", "against w = 0.5", "[bold]b", "=1+1"))
    assert sorted(os.listdir("a/b")) == sorted(NAMES)
    fit = cc.fit("y ~ s(w) + x", rows, site="site")
    expected = fit.curve(level=0.9, reference=0.5)
    pd.testing.assert_frame_equal(pd.read_csv("a/b/curve.csv"), expected)
    pd.testing.assert_frame_equal(cc.load("a/b/fit.json").curve(), fit.curve())
    written = pd.read_csv("a/b/coefficients.csv")
    np.testing.assert_allclose(written["lower"], fit.coefficients(0.9)["lower"])
    assert set(written["site"]) == {"'=1+1", "[bold]b", "<b>x</b>"}


def test_sparse_takes_a_bed_or_a_file_for_each_site(rows, run):
    people, counts = cohort()
    people.join(counts).to_csv("all.csv")
    people.to_csv("people.csv")
    write_bed("g.bed", counts[::-1], people.person[::-1])
    write_bed("a.bed", counts[::2], people.person[::2])
    counts[1::2].to_csv("curve.csv", index=False)
    model = "fit", "y ~ s(w)", "--site", "site"
    expected = run(*model, "all.csv", "--sparse", "rs*")
    assert expected[0] == 0
    assert run(*model, "people.csv", "--sparse", "g.bed", "--id", "person") == expected
    by_site = *model, "people.csv", "--sparse", "a=a.bed", "--sparse", "b=curve.csv"
    assert run(*by_site) == expected
    assert "would replace the input" in run(*by_site, "--out", ".")[2]
    assert "g.bed names no site" in run(*by_site, "--sparse", "g.bed")[2]


def test_several_curves_share_one_file(earlier, run):
    run("fit", "y ~ s(w) + s(v)", "visits.csv", "--out", "out", "--reference", "v=0.5")
    table, fit = pd.read_csv("out/curve.csv"), cc.load("out/fit.json")
    for name, reference in (("w", None), ("v", 0.5)):
        expected = fit.curve(smooth=name, reference=reference)[[name, "estimate"]]
        np.testing.assert_allclose(table[table["smooth"] == name][["at", "estimate"]], expected)


def test_show_repeats_a_saved_fits_summary(rows, run):
    cc.fit("y ~ s(w) + x", rows, site="site").save("fit.json")
    assert run("show", "fit.json", "--reference", "0.5") == run(*MODEL, "--reference", "0.5")
    assert "would replace the input" in run("show", "fit.json", "--out", ".")[2]


def test_every_argument_of_the_library_has_an_option():
    wanted = {*inspect.signature(cc.fit).parameters}
    wanted |= {field.name for field in dataclasses.fields(cc.ReadOptions)}
    unmatched = wanted - {*inspect.signature(cli.fit).parameters}
    assert unmatched == {"read", "executor", "filesystem", "storage_options"}


def test_files_can_be_the_sites(rows, run):
    for name, part in (("st.ann.csv.gz", rows[:100]), ("north.csv", rows[100:])):
        part.assign(x=part["x"].mask(part.index == 0, -99)).to_csv(name, index=False)
    files = ["st.ann.csv.gz", "north.csv"]
    code, out, _ = run("fit", "y ~ s(w) + x", *files, "--site-per-file", "--missing", "-99")
    assert code == 0
    assert re.search(r"term +north +st\.ann\n", out)
    assert "missing x (1)" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "y ~ s(ww)", "visits.csv"], "'ww'"),
        (["fit", "y ~ s(w)", "visit.csv"], "Did you mean 'visits.csv'"),
        (["fit", "y ~ s(w) + s(v)", "visits.csv", "--reference", "1"], "must name one"),
        ([*MODEL, "--reference", "x=1"], "has no curve"),
        ([*MODEL, "--reference", "old"], "--reference takes a number"),
        ([*MODEL, "--level", "95"], "--level"),
        ([*MODEL, "--family", "binomal"], "Did you mean 'binomial'"),
        ([*MODEL, "--site-per-file"], "not both"),
    ],
)
def test_bad_input_gets_one_line_and_spares_earlier_output(earlier, run, arguments, message):
    code, out, err = run(*arguments, "--out", "out")
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert contents() == earlier


def test_ctrl_c_spares_earlier_output(earlier, run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(sections, "report", interrupt)
    assert run(*MODEL, "--out", "out")[0] == 130
    assert contents() == earlier


def test_a_locked_file_spares_all_earlier_output(earlier, run, monkeypatch):
    replace = Path.replace

    def locked(source, target):
        if source == Path("out/fit.json"):
            raise PermissionError(13, "Permission denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", locked)
    code, _, err = run(*MODEL, "--out", "out")
    assert (code, err) == (1, "Error: Cannot write in 'out': Permission denied.\n")
    assert contents() == earlier


@pytest.mark.parametrize(
    ("data", "out", "message"),
    [
        ("curve.csv", ".", "would replace the input"),
        ("*.csv", ".", "would replace the input"),
        (".", "results", "lies in the data folder"),
        ("curve.csv", "curve.csv/results", "is a file"),
    ],
)
def test_output_never_lands_on_the_input(rows, run, data, out, message):
    before = Path("visits.csv").rename("curve.csv").read_bytes()
    code, _, err = run("fit", "y ~ s(w)", data, "--out", out)
    assert code == 1
    assert message in err
    assert os.listdir() == ["curve.csv"]
    assert Path("curve.csv").read_bytes() == before


def test_rows_of_wording_and_codes_for_one_column_can_be_named(rows, run):
    rows.loc[0, ["w", "x"]] = -9, 0.5
    rows.loc[1, "x"] = -9
    rows.loc[2, "y"] = 77
    header, body = rows.to_csv(index=False).split("\n", 1)
    Path("visits.csv").write_text(f"{header}\nyears,cm,mg,,mmHg\n{body}")
    options = ["--skip-after-header", "1", "--missing-in", "w=-9", "--missing", "77"]
    code, out, _ = run(*MODEL, *options)
    assert code == 0
    assert "298 rows used" in out


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_standard_output_gets_one_line():
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "commoncurve", "--version"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr == "Error: Cannot write the output: No space left on device.\n"


def test_a_warning_is_a_plain_line(rows, run):
    rows.assign(y=rows["y"].mask(rows["site"] == "=1+1")).to_csv("visits.csv", index=False)
    code, _, err = run(*MODEL)
    assert code == 0
    assert re.fullmatch(r"Warning: No rows were used from '=1\+1'.*\n", err)


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["fit", "--help"]])
def test_help_loads_no_numerical_library(arguments):
    out, loaded = modules_loaded(*arguments)
    assert "commoncurve" in out
    assert "typer" in loaded
    assert not loaded & {"numpy", "pandas", "pyarrow", "scipy", "numba", "matplotlib"}


def test_the_demo_credits_its_data_and_loads_no_plots():
    out, loaded = modules_loaded("demo")
    assert "nycflights13" in out
    assert "327,346 rows used at 3 sites" in out
    gap = float(re.search(r"with ([\d.]+) more minutes", out)[1])
    flights = cc.datasets.flights()
    means = flights.groupby(flights["sched_dep_hour"].round())["arr_delay"].mean()
    assert gap == pytest.approx(means[19] - means[7], abs=3)
    assert "numba" in loaded
    assert not loaded & {"matplotlib", "jinja2"}


def test_only_a_random_fit_leaves_variance_components(rows, earlier, run):
    random = ["--intercept", "random", "--random", "x", "--random", "s(w)"]
    code, out, _ = run(*MODEL, *random, "--level", "0.9", "--out", "out")
    assert code == 0
    assert "variance_components.csv" in out
    table = pd.read_csv("out/variance_components.csv")
    assert table["term"].tolist() == ["(Intercept)", "x", "s(w)"]
    np.testing.assert_allclose(
        table["upper"], cc.load("out/fit.json").variance_components(0.9).upper
    )
    assert run(*MODEL, "--out", "out")[0] == 0
    assert sorted(os.listdir("out")) == sorted(NAMES)
