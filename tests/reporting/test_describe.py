"""The first table, against pandas."""

import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from commoncurve import cli


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(1), 900
    rows = pd.DataFrame({"age": rng.integers(18, 90, n), "crp": 1e6 + rng.lognormal(size=n)})
    rows["arm"] = rng.choice(["drug", "placebo", None], n, p=[0.45, 0.45, 0.1])
    rows["stage"] = pd.Categorical(rng.choice(["low", "high", None], n), ["low", "high"])
    rows.loc[::7, "crp"] = np.nan
    return rows


def test_it_matches_pandas_however_the_rows_are_split(rows):
    for data in rows, [rows[:100], rows[100:]]:
        table = cc.describe(data, ["age", "crp", "stage"], by="arm")
        for group, some in [("(all)", rows), *rows.groupby("arm")]:
            found = table[table.group == group].set_index("variable")
            for name in "age", "crp":
                figures = found.loc[name, ["n", "mean", "sd", "q1", "median", "q3"]]
                expected = some[name].describe().drop(["min", "max"])
                np.testing.assert_allclose(figures.astype(float), expected, rtol=1e-9)
                assert found.loc[name, "missing"] == some[name].isna().sum()
            shares = 100 * some.stage.value_counts(normalize=True, sort=False)
            assert list(found.loc["stage", "level"]) == ["low", "high"]
            np.testing.assert_allclose(found.loc["stage", "percent"], shares)


def test_quartiles_of_many_values_are_close():
    values = pd.DataFrame({"x": np.random.default_rng(2).lognormal(size=200_000)})
    found = cc.describe(values, "x")[["q1", "median", "q3"]].iloc[0]
    np.testing.assert_allclose(found, values.x.quantile([0.25, 0.5, 0.75]), rtol=1e-3)


def test_expressions_subsets_and_named_sites(rows):
    data = {"north": rows[:300], "south": rows[300:]}
    table = cc.describe(data, "age >= 65", by="site", subset="arm == 'drug'")
    old = (rows.age >= 65) & (rows.arm == "drug")
    assert list(table[table.level == "True"].n) == [old.sum(), old[:300].sum(), old[300:].sum()]


def test_the_command_prints_it_and_replaces_no_file(rows, tmp_path, capsys):
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    command = ["describe", str(path), "--columns", "age,stage", "--by", "arm", "--out"]
    for out, code in (tmp_path / "table.csv", 0), (path, 1):
        with pytest.raises(SystemExit, match=str(code)):
            cli.main([*command, str(out)])
    assert f"{rows.age.mean():.1f} ({rows.age.std():.1f})" in capsys.readouterr().out
    assert len(pd.read_csv(tmp_path / "table.csv")) == 9 and len(pd.read_csv(path)) == len(rows)
