"""Columns that nearly repeat a term are named, and `exclude=` leaves columns out."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import commoncurve as cc
from commoncurve import cli
from commoncurve.regressor import CommonCurveRegressor
from genotypes import linked_cohort, write_bed, write_linked_bed

PEOPLE, COUNTS = linked_cohort()
FORMULA = "y ~ s(w) + rs10"
NEAR = ["rs08", "rs09", "rs11", "rs12"]


def fit(sparse=COUNTS, formula=FORMULA, data=PEOPLE, **options):
    return cc.fit(formula, data, site="site", sparse=sparse, threads=1, **options)


def proxy_note(fitted):
    return " ".join(text for text in fitted.notes if "its proxies" in text)


def left_out(fitted):
    return sorted(set(COUNTS) - set(fitted.estimate.sparse.names) - {"rs10"})


@pytest.fixture
def bed(tmp_path):
    return write_linked_bed(tmp_path / "cohort.bed", COUNTS)


@pytest.mark.parametrize("options", [{}, {"shared": "rs10"}, {"random": "rs10"}])
def test_the_proxies_of_a_term_are_named(options):
    note = proxy_note(fit(**options))
    assert "variance of 'rs10'" in note and all(name in note for name in NEAR)
    assert not proxy_note(fit(exclude=NEAR, **options))


def test_a_column_that_repeats_one_level_of_a_factor_is_named():
    data = PEOPLE.assign(arm=np.resize(list("abcd"), len(PEOPLE)))
    columns = COUNTS.assign(marker=(data["arm"] == "b") + 0.1 * np.sin(np.arange(len(data))))
    assert "'arm', above all 'marker'" in proxy_note(fit(columns, "y ~ s(w) + arm", data))


def test_a_rounded_copy_of_a_smooth_variable_is_named():
    columns = COUNTS.assign(rounded=PEOPLE["w"].round(1))
    assert "'w', above all 'rounded'" in proxy_note(fit(columns, "y ~ s(w)"))


def test_proxies_that_form_a_principal_component_are_named():
    copies = COUNTS[NEAR].add_suffix("b") + np.random.default_rng(0).normal(0, 0.1, (600, 4))
    found = fit(COUNTS.join(copies), shared="rs10")
    assert any("principal component" in note for note in found.notes)
    assert all(f"'{name}'" in proxy_note(found) for name in [*NEAR, *copies])


def test_an_exact_copy_takes_nothing_from_a_sites_own_term():
    found = fit(COUNTS.assign(twin=COUNTS["rs10"]), exclude=NEAR)
    assert (found.coefficients().query("term == 'rs10'")["p_value"] < 1e-4).all()
    assert any(note.startswith("'twin' could not be chosen") for note in found.notes)


def test_an_ordinary_confounder_is_no_proxy():
    data = PEOPLE.assign(t=COUNTS["rs30"] + np.random.default_rng(1).normal(size=len(PEOPLE)))
    found = fit(formula="y ~ s(w) + t", data=data)
    assert "rs30" in set(found.selected()["term"]) and not proxy_note(found)


@pytest.mark.parametrize(
    "exclude",
    [
        NEAR,
        ["RS0[89]", "rs1[0-2]"],
        "4:800000-1200000",
        "chr4:0.8-1.2Mb",
        "4: 800,000bp - 1,200kb",
        "rs10+-200kb",
        "rs10 ± 0.25 Mb",
        ["rs08+/-0", "4:900kb-1.2Mb"],
    ],
)
def test_names_patterns_and_windows_give_the_fit_without_those_columns(bed, exclude):
    found = fit(bed, exclude=exclude)
    assert left_out(found) == NEAR
    assert any(note.startswith("4 sparse column(s) were left out") for note in found.notes)
    expected = fit(COUNTS.drop(columns=NEAR))
    pd.testing.assert_frame_equal(found.coefficients(), expected.coefficients())


def test_a_window_keeps_to_its_chromosome_however_that_is_spelt(bed):
    assert left_out(fit(bed, exclude="chrX:0-0.1Mb")) == ["rs20", "rs21"]


def test_a_whole_file_may_be_left_out(tmp_path):
    halves = COUNTS.iloc[:, :20], COUNTS.iloc[:, 20:]
    paths = [write_bed(tmp_path / f"{k}.bed", x, PEOPLE["person"]) for k, x in enumerate(halves)]
    found = fit(paths, id="person", exclude=["rs0*", "rs1*"])
    pd.testing.assert_frame_equal(found.curve(), fit(halves[1]).curve())


def test_columns_of_the_data_are_left_out():
    data = PEOPLE.drop(columns="rs10").join(COUNTS)
    assert left_out(fit("rs*", data=data, exclude=NEAR)) == NEAR


def test_a_saved_fit_predicts_from_the_whole_matrix(tmp_path):
    matrix = COUNTS.to_numpy()
    found = fit(matrix, "y ~ s(w)", exclude=["sparse[0]", "sparse[39]"])
    found.save(tmp_path / "fit.json")
    loaded = cc.load(tmp_path / "fit.json")
    residuals = PEOPLE["y"] - loaded.predict(PEOPLE, sparse=matrix)
    assert (residuals**2).sum() == pytest.approx(found.statistics["deviance"])
    with pytest.raises(cc.CommonCurveError, match="has 40 sparse columns"):
        loaded.predict(PEOPLE, sparse=matrix[:, 1:-1])
    fit(matrix, "y ~ s(w)").save(tmp_path / "whole.json")
    assert '"excluded"' not in (tmp_path / "whole.json").read_text()


@pytest.mark.parametrize(
    ("exclude", "cause"),
    [
        ("rs1O", "matches no column. Did you mean"),
        ("4:84", "A window is written as"),
        ("rs99+-1Mb", "around 'rs99', which no .bim has"),
        ("4:1-2cM", "has the unit 'cM'"),
        ("4:2-1Mb", "ends at 1,000,000, before its start"),
        ("7:1-2Mb", "on chromosome 7, but the SNPs are on '4', 'X'"),
        ("4:84-87", "holds no SNP from 84 to 87. Those of chromosome 4 lie from 0 to 1,900,000"),
        ("rs00+-1Mb", "whose place is unknown"),
        ("rs*", "leaves none of the 39"),
        ([3], "takes a name or a list of names"),
    ],
)
def test_a_bad_entry_is_refused_with_its_cause(bed, exclude, cause):
    with pytest.raises(cc.CommonCurveError, match=cause):
        fit(bed, exclude=exclude)


def test_a_window_needs_a_bim_and_exclude_needs_sparse():
    with pytest.raises(cc.CommonCurveError, match=r"only the \.bim"):
        fit(exclude="4:1-2Mb")
    with pytest.raises(cc.CommonCurveError, match="there is no sparse="):
        fit(None, exclude="rs11")


def test_the_command_and_the_regressor_take_it(bed, tmp_path):
    PEOPLE.to_csv(tmp_path / "people.csv", index=False)
    words = ["fit", FORMULA, tmp_path / "people.csv", "--sparse", bed, "--out", tmp_path / "out"]
    with pytest.raises(SystemExit) as stop:
        cli.main([*map(str, words), "--exclude", "rs09+-100kb", "--exclude", "rs1[12]"])
    assert not stop.value.code
    assert left_out(cc.load(tmp_path / "out" / "fit.json")) == NEAR
    model = CommonCurveRegressor("s(w) + rs10", sparse=bed, id="person", exclude="rs10+-200kb")
    model = clone(model).fit(PEOPLE.drop(columns="y"), PEOPLE["y"])
    assert left_out(model.result_) == NEAR
    assert model.score(PEOPLE.drop(columns="y"), PEOPLE["y"]) > 0.2


def test_the_known_snp_of_the_mice_regains_its_signal(shared):
    places = pd.read_csv(shared / "mice_map.csv.gz", dtype={"chromosome": str})
    fourth, snp = places.query("chromosome == '4'"), "snp_rs4224852_G"
    columns = ["alp", "weight", "sex", "batch", *fourth["column"]]
    mice = pd.read_csv(shared / "mice.csv.gz", usecols=columns, engine="pyarrow")
    options = {"site": "batch", "sparse": "snp_*", "shared": snp}
    near = fourth.query("75 < position < 95")["column"].tolist()
    whole, cut = (
        cc.fit(f"alp ~ s(weight) + sex + {snp}", mice, exclude=each, **options)
        for each in (None, near)
    )
    assert f"variance of '{snp}'" in proxy_note(whole) and not proxy_note(cut)
    assert cut.coefficients().query("term == @snp")["p_value"].item() < 1e-6
