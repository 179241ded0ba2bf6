import numpy as np
import pandas as pd
import pytest
from msgspec import structs

import commoncurve as cc
from commoncurve.data.schema import resolve_schema
from commoncurve.data.sources import ReadOptions, open_source
from commoncurve.data.whole import load_sites
from commoncurve.engine.messages.stacks import Fold, for_sites
from commoncurve.engine.messages.survey import SurveyRequest
from commoncurve.engine.messages.wire import decode, encode
from commoncurve.model.options import make_options
from commoncurve.run.carriers.carrier import Carrier
from commoncurve.run.carriers.local import ThreadRunner
from commoncurve.run.dispatch.answers import answer_site, finish, merge
from commoncurve.run.dispatch.methods import run
from commoncurve.study.protocol.letters import AnyMessage
from commoncurve.wide.evidence import joint_strength, weigh
from commoncurve.wide.fit import TOO_SMALL
from commoncurve.wide.messages import Overlaps, Scores
from validation.wide import main

AT = np.arange(1, 10) / 10
TRUE = {"x1", "x2", "x3", "x4", "x5"}


def fit(data, formula="y ~ s(w)", **options):
    return cc.fit(formula, data, **{"site": "site", "sparse": "x*", "threads": 1} | options)


def draw(design="chain", n=1200, sites=6, p=80, seed=0, noise=1.0):
    return cc.simulate(design, n=n, sites=sites, p=p, seed=seed, noise=noise, dtype=np.float64)


def curve(fitted, smooth=None):
    return fitted.curve(AT, smooth=smooth)[["estimate", "se"]].to_numpy()


def everywhere(fitted):
    chosen = fitted.selected()
    return set(chosen["term"][chosen["reason"].str.endswith("across sites")])


def exchange(data, fresh=False, formula="y ~ s(w)", **given):
    """Fit through JSON, with `fresh` sites that have forgotten everything at each round."""
    options = make_options(formula, site="site", sparse="x*", **given)
    source = open_source(data, ReadOptions())
    schema, replies = resolve_schema(source, options), []
    carrier = Carrier(source, schema, ThreadRunner(1))

    def carry(request):
        request = decode(encode(request), AnyMessage, "request")
        if fresh and not isinstance(request, SurveyRequest):
            sites, fold = load_sites(source.parts, schema), Fold(merge)
            for name in reversed(request.names):
                fold.push(answer_site(for_sites(request, [name]), sites[name]))
            reply = finish(request, fold.result())
        else:
            reply = carrier(request)
        replies.append(decode(encode(reply), AnyMessage, "reply"))
        return replies[-1]

    return cc.Fit(run(options, carry)), replies


@pytest.mark.parametrize("intercept", ["site", "common"])
def test_the_fit_is_that_of_the_chosen_columns_as_formula_terms(intercept):
    data = draw(p=25, seed=2).data
    data[["x2", "x3"]] += 1.5
    ours = fit(data, intercept=intercept)
    assert set(ours.selected()["term"]) == TRUE
    plain = fit(data, "y ~ s(w) + x1 + x2 + x3 + x4 + x5", sparse=None, intercept=intercept)
    np.testing.assert_allclose(curve(ours), curve(plain), atol=1e-8)
    np.testing.assert_allclose(
        ours.coefficients()["estimate"], plain.coefficients()["estimate"], atol=1e-8
    )
    np.testing.assert_allclose(ours.predict(data), plain.predict(data), atol=1e-8)


def test_sites_find_together_what_none_could_alone():
    data = draw(n=2000, sites=50, p=300).data
    data["y"] += 0.2 * data["x200"] + 0.4 * data["x100"] * (-1) ** data["site"]
    assert everywhere(fit(data)) == TRUE | {"x100", "x200"}


@pytest.mark.parametrize(
    ("scores", "joint"), [((3.3, 3.2), True), ((6.0, 2.5), True), ((9.0, 0.5), False)]
)
def test_a_column_that_passes_together_goes_to_all_unless_it_rests_on_one_site(scores, joint):
    scores, degrees = np.reshape(scores, (2, 1, 1)), np.full((2, 1), 100.0)
    assert (joint_strength(scores, degrees, weigh(scores, degrees), 1e-5) > 1) == joint


def test_a_column_that_matters_at_one_site_is_chosen_there_alone():
    data = draw().data
    data["y"] += 3 * data["x50"] * (data["site"] == 4)
    chosen = fit(data).selected().query("term == 'x50'")
    assert chosen["site"].tolist() == ["4"]
    assert chosen["reason"].tolist() == ["related to the outcome at this site"]
    assert chosen["estimate"].item() == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize("shared", [None, "t"])
def test_a_column_is_chosen_for_a_term_even_if_the_outcome_hides_it(shared):
    data = draw().data
    data["t"] = data["x60"] + 0.3 * np.random.default_rng(1).standard_normal(len(data))
    data["y"] += 0.2 * data["x60"]
    chosen = fit(data, "y ~ s(w) + t", shared=shared).selected().query("term == 'x60'")
    assert len(chosen) == 6
    assert chosen["reason"].str.startswith("related to t ").all()


def test_each_smooth_and_each_factor_is_guarded():
    data, rng = draw().data, np.random.default_rng(1)
    data["v"] = 0.5 + 0.1 * (data["x40"] + rng.standard_normal(len(data)))
    data["g"] = np.where(
        data["x70"] > rng.normal(size=len(data)), "c", rng.choice(["a", "b"], 1200)
    )
    reasons = fit(data, "y ~ s(w) + s(v) + g").selected().groupby("term")["reason"].first()
    assert reasons["x40"].startswith("related to v ")
    assert reasons["x70"].startswith("related to g ")


@pytest.mark.parametrize("basis", ["periodic", "sobolev", "gaussian"])
def test_other_bases_recover_the_curve(basis):
    drawn = draw()
    formula = f"y ~ s(w, basis='{basis}', range=(0, 1))"
    estimate, se = curve(fit(drawn.data, formula, intercept="common")).T
    assert (np.abs(estimate - drawn.curve(AT)) < 4 * se).all()
    assert se.max() < 0.2


@pytest.mark.parametrize("intercept", ["site", "common"])
def test_predictions_fold_the_components_back_and_fill_gaps(intercept):
    data = draw("paper").data
    data.loc[::50, ["x2", "x30"]] = np.nan
    fitted = fit(data, intercept=intercept)
    assert [len(site.loadings) for site in fitted.estimate.sparse.sites] == [1] * 6
    assert any(note.startswith("48 missing") for note in fitted.estimate.notes)
    squares = ((data["y"] - fitted.predict(data)) ** 2).sum()
    assert squares == pytest.approx(fitted.estimate.curves[0].residuals[:, 2].sum(), rel=1e-9)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_order_of_rows_and_columns_and_lost_caches_change_nothing(family):
    data = draw("same_signs", n=1500, sites=3).data
    data["x0"], data["x99"] = -data["x2"], data["x5"]
    if family == "binomial":
        data["y"] = data["y"] + np.random.default_rng(1).logistic(0, 4, len(data)) > 0
    expected = fit(data, family=family)
    assert {"x0", "x5"} <= everywhere(expected)
    assert not {"x2", "x99"} & set(expected.selected()["term"])
    shuffled = data.sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=0)
    for other in (fit(shuffled, family=family, threads=2), exchange(data, True, family=family)[0]):
        np.testing.assert_allclose(curve(other), curve(expected), rtol=0, atol=1e-8)
        pd.testing.assert_frame_equal(other.selected(), expected.selected(), rtol=0, atol=1e-8)


def test_units_of_the_columns_and_the_weights_change_nothing():
    data = draw("paper").data
    data["weight"] = np.random.default_rng(1).lognormal(0, 0.8, len(data))
    expected = fit(data, weights="weight")
    assert everywhere(expected) == TRUE
    data["x2"], data["x9"] = 1e-9 * data["x2"], 1e4 + data["x9"]
    data["weight"] *= 1e3
    np.testing.assert_allclose(curve(fit(data, weights="weight")), curve(expected), atol=1e-8)


def test_a_plain_design_takes_seven_rounds():
    assert len(exchange(draw(p=300).data)[1]) == 7


def test_unrelated_columns_leave_the_plain_fit():
    data = draw().data[["y", "w", "site"]]
    noise = np.random.default_rng(1).standard_normal((len(data), 5))
    fitted = fit(data.join(pd.DataFrame(noise).add_prefix("x")).assign(x_flat=2.0))
    assert fitted.selected().empty
    np.testing.assert_allclose(curve(fitted), curve(fit(data, sparse=None)), atol=1e-10)


def test_a_site_too_small_for_the_confounders_is_left_out_and_accounted_for():
    data, rng = draw().data, np.random.default_rng(1)
    causes = data[[f"x{k}" for k in range(10, 81, 10)]].sum(axis=1)
    data["w"] = causes + rng.standard_normal(len(data))
    data["y"] = causes + rng.standard_normal(len(data))
    data.loc[:7, "site"] = 99
    with pytest.warns(cc.CommonCurveWarning, match="'99'"):
        fitted = fit(data)
    assert fitted.estimate.accounts.dropped == [("99", TOO_SMALL, 8)]
    assert fitted.n_used == len(data) - 8
    assert fitted.coefficients().query("site == '99'")["estimate"].isna().all()
    estimate, se = curve(fitted).T
    assert (np.abs(estimate) < 3 * se).all()

    data["site"] = np.arange(len(data)) // 8
    with pytest.raises(cc.CommonCurveError, match="No site has enough rows"):
        fit(data)


@pytest.mark.parametrize("copy", [lambda w: 12 * w + 3, np.square])
@pytest.mark.parametrize("intercept", ["site", "common"])
def test_a_column_that_repeats_w_is_refused_by_name(copy, intercept):
    data = draw("paper").data
    with pytest.raises(cc.CommonCurveError, match="'x_months' is a function of 'w'"):
        fit(data.assign(x_months=copy(data["w"])), intercept=intercept)


def test_a_column_that_repeats_the_outcome_is_refused_by_name():
    data = draw().data
    with pytest.raises(cc.CommonCurveError, match="'x_again' repeats the outcome 'y'"):
        fit(data.assign(x_again=2 * data["y"]))


def test_sites_too_small_to_score_a_column_are_not_taken_as_unconfounded():
    with pytest.raises(cc.CommonCurveError, match="No site has enough rows"):
        fit(draw(n=300, sites=100).data)


def test_a_column_that_repeats_a_term_leaves_its_coefficient():
    data = draw().data
    data["t"] = 2 * data["x2"]
    slopes = fit(data, "y ~ s(w) + t").coefficients().query("term == 't'")
    np.testing.assert_allclose(slopes["estimate"], 1, atol=0.25)


def test_rare_alleles_and_outliers_are_not_mistaken_for_effects():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.binomial(2, 0.01, (1000, 1000)).astype(np.int8)).add_prefix("x")
    data = data.assign(w=rng.random(1000), y=rng.standard_t(2, 1000), site=np.arange(1000) % 4)
    assert fit(data).selected()["term"].nunique() <= 1


def test_columns_constant_within_clusters_are_not_mistaken_for_effects():
    rng, cluster = np.random.default_rng(1), np.arange(2400) // 8
    data = pd.DataFrame(rng.standard_normal((300, 100))[cluster]).add_prefix("x")
    noise = rng.standard_normal(300)[cluster] + 0.3 * rng.standard_normal(2400)
    data = data.assign(w=rng.random(300)[cluster], y=data["x7"] + noise, person=cluster)
    data["site"] = cluster % 2
    assert fit(data).selected()["term"].nunique() > 10
    assert set(fit(data, cluster="person").selected()["term"]) == {"x7"}


def test_overdispersed_counts_with_an_offset_find_their_columns():
    drawn, rng = draw(n=3000), np.random.default_rng(1)
    data = drawn.data.assign(time=rng.lognormal(0, 1, 3000))
    truth = drawn.curve(data["w"]) / 4
    data["y"] = rng.poisson(data["time"] * np.exp(truth + drawn.linear / 6) * rng.gamma(5, 1, 3000))
    fitted = fit(data, "y ~ s(w) + offset(log(time))", family="poisson")
    assert {"x1", "x2", "x5"} <= everywhere(fitted)
    assert len(fitted.selected()) < 6 * 8
    estimate, se = curve(fitted).T
    assert (np.abs(estimate - drawn.curve(AT) / 4 + truth.mean()) < 4 * se).all()


def test_replies_say_nothing_of_a_column_or_a_level_that_marks_one_row():
    data = draw("paper").data
    data["g"] = np.where(data.index == 3, "rare", "usual")
    data.loc[data["site"] == 1, "x1"] = np.eye(200)[7]
    fitted, replies = exchange(data, formula="y ~ s(w) + C(g, ref='usual')")
    assert "x1" in everywhere(fitted)
    first = next(reply for reply in replies if isinstance(reply, Scores))
    assert first.names[0] == "1"
    assert first.sums.scores[1, -1, 0] != 0
    assert not first.sums.scores[0, :, 0].any()
    assert not first.sums.scores[0, -2].any()
    assert not first.described.loadings[0][:, 0].any()
    overlaps = next(reply for reply in replies if isinstance(reply, Overlaps)).sums
    assert overlaps.cross[1, -1, 0] != 0
    assert not overlaps.cross[0, :, 0].any()
    assert not overlaps.gram[0, 0].any()
    assert all(200 not in array.shape for array in structs.astuple(overlaps))


def test_intervals_cover_at_many_small_sites_where_ignoring_the_columns_fails(no_band):
    ours, ignoring = [], []
    for seed in range(20):
        drawn = draw(n=600, sites=10, p=150, seed=seed, noise=3.0)
        for found, sparse in ((ours, "x*"), (ignoring, None)):
            table = fit(drawn.data, sparse=sparse, intercept="common").curve(AT)
            found.append(table.assign(f=drawn.curve(AT)).eval("lower <= f <= upper").mean())
    assert np.mean(ours) >= 0.92
    assert np.mean(ignoring) < 0.5


def test_the_study_resumes_without_repeating_a_fit(tmp_path, capsys):
    out = tmp_path / "results.jsonl"
    arguments = ["--out", str(out), "--p", "200", "--designs", "chain-strong-10", "--runs"]
    main([*arguments, "1"])
    first = out.read_text()
    main([*arguments, "2"])
    assert out.read_text().startswith(first)
    assert len(out.read_text().splitlines()) == 2
    assert "| chain-strong-10 | 2 |" in capsys.readouterr().out


def test_the_mice_show_the_known_region_of_chromosome_4(shared):
    fitted = cc.fit("alp ~ s(weight) + sex", shared / "mice.csv.gz", site="batch", sparse="snp_*")
    places = pd.read_csv(shared / "mice_map.csv.gz", dtype={"chromosome": str})
    region = places.query("chromosome == '4' and 84 <= position <= 87")["column"]
    assert everywhere(fitted) & set(region)
