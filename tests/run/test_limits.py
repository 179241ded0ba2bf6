import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from run.support import Courier, write_files


def table(rows, **columns):
    rng = np.random.default_rng(0)
    labels = {
        name: np.char.add("v", (np.arange(rows) % n).astype(str)) for name, n in columns.items()
    }
    return pd.DataFrame({"y": rng.normal(size=rows), "w": rng.random(rows), **labels})


def refused(formula, data, match, **options):
    """Check the refusal, and return the kinds of request that came before it."""
    asked = []
    courier = Courier(lambda request: asked.append(type(request).__name__))
    with pytest.raises(cc.CommonCurveError, match=match):
        cc.fit(formula, data, executor=courier, threads=1, **options)
    return asked


def test_an_id_column_is_refused_at_the_first_part(tmp_path):
    write_files(table(24_000, person=24_000), tmp_path)
    assert refused("y ~ s(w) + person", tmp_path, "'person' has more than 5,000 levels") == [
        "SurveyRequest"
    ]


def test_levels_are_counted_over_all_parts(tmp_path):
    write_files(table(6000, person=6000), tmp_path)
    assert set(refused("y ~ s(w) + person", tmp_path, "5,000 levels")) == {"SurveyRequest"}


def test_a_site_column_that_names_rows_is_refused():
    refused("y ~ s(w)", table(200_001, row=200_001), "more than 200,000 sites", site="row")


@pytest.mark.parametrize(
    ("formula", "match"),
    [("y ~ s(w, k=1001)", r"k.*1,?000"), ("y ~ s(w)" + " + w" * 13_000, "limit is 50,000")],
    ids=["basis", "length"],
)
def test_a_formula_past_a_limit_is_refused_before_any_file_is_opened(formula, match):
    assert not refused(formula, "absent.parquet", match)


def test_too_many_common_columns_are_refused_after_the_survey():
    data = table(5000).assign(u=lambda d: d.w[::-1].to_numpy(), v=lambda d: d.y**2)
    formula = "y ~ s(w, k=1000) + s(u, k=1000) + s(v, k=1000)"
    assert refused(formula, data, "limit is 2,500") == ["SurveyRequest"]


def test_too_many_linear_columns_are_refused_after_the_survey():
    assert refused("y ~ s(w) + a*b", table(5000, a=53, b=59), "2,000 linear") == ["SurveyRequest"]


def test_summaries_too_large_for_memory_are_refused_after_the_survey():
    data = table(10_000, site=1009, job=900)
    assert refused("y ~ s(w) + job", data, "GiB", site="site", weights="w") == ["SurveyRequest"]


def test_too_many_clusters_are_refused_with_advice_that_keeps_their_correlation(monkeypatch):
    monkeypatch.setattr("commoncurve.engine.sites.survey.MAX_CELLS", 100)
    data = pd.DataFrame(
        {"w": np.arange(400.0), "y": np.arange(400) % 7, "day": np.arange(400) // 2}
    )
    assert refused("y ~ s(w)", data, "days into weeks", cluster="day") == ["SurveyRequest"]
