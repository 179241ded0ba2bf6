"""Every form in which PLINK writes genotypes, and its codes among other data."""

import re
import shlex
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import commoncurve as cc
from genotypes import FORMULA, cohort, write_bed

PEOPLE, COUNTS = cohort()
PLINK1 = shutil.which("plink1.9")
needs_plink = pytest.mark.skipif(
    not (PLINK1 and shutil.which("plink2")), reason="needs plink1.9 and plink2"
)


def fit(sparse, people=PEOPLE, **options):
    return cc.fit(FORMULA, people, sparse=sparse, **{"id": "person"} | options)


def assert_same(found, expected, tolerance=1e-8):
    assert found.n_used == expected.n_used
    assert found.selected()["term"].tolist() == expected.selected()["term"].tolist()
    columns, at = ["estimate", "se"], [0.3, 0.6, 0.9]
    assert_allclose(found.curve(at)[columns], expected.curve(at)[columns], atol=tolerance)


@pytest.fixture(autouse=True)
def quick(no_band):
    pass


@pytest.fixture(scope="module")
def expected():
    return fit(COUNTS.assign(person=PEOPLE["person"]))


@pytest.fixture
def bed(tmp_path):
    return write_bed(tmp_path / "g.bed", COUNTS, PEOPLE["person"])


def rewrite(path, change):
    lines = [" ".join(change(line.split())) + "\n" for line in path.read_text().splitlines()]
    path.write_text("".join(lines))


def write_raw(path, counts, rows=slice(None)):
    fam = {"FID": 0, "IID": PEOPLE["person"], "PAT": 0, "MAT": 0, "SEX": 0, "PHENOTYPE": -9}
    pd.DataFrame(fam).join(counts)[rows].to_csv(path, sep=" ", na_rep="NA", index=False)
    return path


def test_a_fam_may_have_more_fields_and_a_bim_fewer(bed, expected):
    rewrite(bed.with_suffix(".fam"), lambda fields: [*fields, "1.5", "NA"])
    rewrite(bed.with_suffix(".bim"), lambda fields: fields[:2] + fields[3:])
    assert_same(fit(bed), expected)


@pytest.mark.parametrize("family", ["NA", None])
def test_the_family_na_is_a_family(bed, expected, family, tmp_path):
    rewrite(bed.with_suffix(".fam"), lambda fields: ["NA", *fields[1:]])
    (people := PEOPLE.assign(family=family)).to_csv(path := tmp_path / "people.csv", index=False)
    for data in people, path:
        assert_same(fit(bed, data, id=["family", "person"]), expected)


def test_a_snp_at_a_negative_position_is_skipped(bed):
    rewrite(bed.with_suffix(".bim"), lambda f: [*f[:3], "-2", *f[4:]] if f[1] == "rs01" else f)
    assert_same(fit(bed), fit(COUNTS.drop(columns="rs01").assign(person=PEOPLE["person"])))


def test_a_npy_file_is_a_matrix(tmp_path):
    np.save(path := tmp_path / "g.npy", COUNTS.to_numpy())
    assert_same(fit(str(path), id=None), fit(COUNTS.to_numpy(), id=None))
    np.save(path, COUNTS.to_numpy(object))
    with pytest.raises(cc.CommonCurveError, match=r"Cannot read .*g\.npy as a matrix"):
        fit(path, id=None)


@pytest.mark.parametrize("name", ["#FID", "FID", "eid", "sample_id", "SampleID", "ID_1", "barcode"])
def test_an_id_is_never_a_sparse_column(expected, name):
    ids = {name: PEOPLE["y"].rank(method="first", na_option="top").astype(int)}
    table = pd.DataFrame(ids).assign(person=PEOPLE["person"]).join(COUNTS)
    found = fit(table, PEOPLE.assign(barcode=ids[name]))
    assert found.estimate.sparse.names == list(COUNTS)
    assert_same(found, expected)


def test_plinks_ids_in_a_table_stand_for_the_datas(expected):
    table = pd.DataFrame({"#FID": 0, "IID": PEOPLE["person"]}).join(COUNTS)
    backwards = table[::-1].reset_index(drop=True)
    assert_same(fit(table, id=None), expected)
    assert_same(fit(backwards), expected)
    with pytest.raises(cc.CommonCurveError, match="Pass id='person'"):
        fit(backwards, id=None)


def test_a_pattern_takes_no_ids_and_takes_genes_named_like_them():
    rows = PEOPLE[["y", "w"]].join(COUNTS).assign(FID=PEOPLE.index, ID1=COUNTS["rs05"] ** 2)
    assert cc.fit(FORMULA, rows, sparse="*").estimate.sparse.names == ["ID1", *COUNTS]


@pytest.mark.parametrize("kind", ["int8", "float32"])
def test_minus_9_among_genotypes_is_refused_until_it_is_named(expected, kind):
    table = COUNTS.fillna(-9).astype(kind).assign(person=PEOPLE["person"])
    for call in (
        lambda: fit(table),
        lambda: cc.fit(FORMULA, PEOPLE.merge(table), sparse="rs*"),
        lambda: cc.fit("y ~ " + " + ".join(COUNTS), PEOPLE.merge(table)),
        lambda: expected.predict(PEOPLE, sparse=table),
        lambda: expected.margins(PEOPLE, sparse=table),
    ):
        with pytest.raises(cc.CommonCurveError, match=r"'rs\d+' holds -9, which is how PLINK"):
            call()
    assert_same(fit(table, read=cc.ReadOptions(missing=[-9])), expected)


def test_minus_9_among_other_numbers_is_a_number():
    table = (COUNTS.fillna(-3) * 3).assign(person=PEOPLE["person"])
    assert fit(table, PEOPLE.assign(y=PEOPLE["y"].fillna(-9))).n_used == len(PEOPLE)


@pytest.mark.parametrize(("column", "formula"), [("y", FORMULA), ("sex", FORMULA + " + C(sex)")])
def test_minus_9_beside_plinks_files_is_refused(bed, column, formula):
    people = PEOPLE.assign(sex=[1, 1, 2] * 40)
    people.loc[7, column] = -9
    with pytest.raises(cc.CommonCurveError, match=f"'{column}' holds -9"):
        cc.fit(formula, people, sparse=bed, id="person")
    with pytest.raises(cc.CommonCurveError, match=f"'{column}' holds -9"):
        cc.fit(formula, people.rename(columns={"person": "#IID"}))


def test_raw_files_are_aligned_with_each_other_and_with_a_bed(tmp_path, bed, expected):
    one = write_raw(tmp_path / "a.raw", COUNTS.add_suffix("_A"), slice(60))
    other = write_raw(tmp_path / "b.raw", (2 - COUNTS).add_suffix("_G"), slice(60, None))
    assert_same(found := fit([one, other]), expected)
    assert_allclose(found.predict(PEOPLE, sparse=bed), found.predict(PEOPLE, sparse=[other, one]))
    wrong = write_raw(tmp_path / "c.raw", COUNTS.add_suffix("_T"))
    with pytest.raises(cc.CommonCurveError, match="has the alleles A/G in the fit"):
        found.predict(PEOPLE, sparse=wrong)


def test_a_fit_that_knows_the_whole_names_of_a_raw_still_finds_them(tmp_path):
    counts = COUNTS.add_suffix("_A")
    found, raw = fit("rs*", PEOPLE.join(counts), id=None), write_raw(tmp_path / "a.raw", counts)
    assert_allclose(found.predict(PEOPLE, sparse=raw), found.predict(PEOPLE.join(counts)))


def test_the_allele_0_of_a_raw_serves_a_whole_site_and_no_part_of_one(tmp_path):
    at_a = PEOPLE["site"] == "a"
    counts = COUNTS.assign(rs05=COUNTS["rs05"].where(~at_a, 0))
    named = counts.add_suffix("_A")
    a = write_raw(tmp_path / "a.raw", named.rename(columns={"rs05_A": "rs05_0"}), at_a)
    b = write_raw(tmp_path / "b.raw", named, ~at_a)
    found = fit({"a": a, "b": b}, site="site")
    assert found.estimate.sparse.names == list(COUNTS)
    assert_same(found, fit(counts.assign(person=PEOPLE["person"]), site="site"))
    with pytest.raises(cc.CommonCurveError, match=r"'rs05' does not vary in .*a\.raw"):
        fit([a, b])


def test_snps_with_no_name_are_matched_across_codes_for_chromosomes_and_alleles(tmp_path):
    counts, files = COUNTS.assign(rs05=COUNTS["rs05"].where(COUNTS.index >= 60, 0)), []
    for name, rows, unseen in ("23", slice(60), "0"), ("chrX", slice(60, None), "A"):
        path, alleles = tmp_path / f"{name}.bed", {"rs05": unseen + "G"}
        files.append(write_bed(path, counts[rows], PEOPLE["person"][rows], alleles=alleles))
        rewrite(path.with_suffix(".bim"), lambda fields, name=name: [name, ".", *fields[2:]])
    names = [f"{'chrX' if k == 6 else 23}:{k}:A:G" for k in range(1, 13)]
    found = fit(files)
    assert found.estimate.sparse.names == sorted(names)
    assert_same(found, fit(counts.set_axis(names, axis=1).assign(person=PEOPLE["person"])))


def plink(folder, command):
    subprocess.run([*shlex.split(command), "--silent", "--memory", "640"], cwd=folder, check=True)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """What both programs make of one VCF. Half of its SNPs have the commoner allele as ALT."""
    folder, calls = tmp_path_factory.mktemp("plink"), {0: "0/0", 1: "0/1", 2: "1/1"}
    fields = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"]
    lines = [["##fileformat=VCFv4.2"], [*fields, *PEOPLE["person"]]]
    for k, (name, counts) in enumerate(COUNTS.items()):
        alleles, alt = ("GA", counts) if k % 2 else ("AG", 2 - counts)
        lines += [["1", str(k + 1), name, *alleles, *"...", "GT", *alt.map(calls).fillna("./.")]]
    (folder / "in.vcf").write_text("".join("\t".join(line) + "\n" for line in lines))
    for command in (
        "plink1.9 --vcf in.vcf --make-bed --out one",
        "plink1.9 --vcf in.vcf --recode A --pca 3 --out one",
        "plink1.9 --vcf in.vcf --recode A include-alt --pca 3 header tabs --out one-long",
        "plink2 --vcf in.vcf --make-bed --export A --pca 3 --out two",
        "plink2 --bfile one --export A include-alt --pca 3 --out two-long",
    ):
        plink(folder, command)
    return folder


@needs_plink
@pytest.mark.parametrize(
    "name", ["one.bed", "two.bed", "one.raw", "two.raw", "one-long.raw", "two-long.raw"]
)
def test_all_that_plink_writes_of_one_vcf_gives_one_fit(written, expected, name):
    assert_same(found := fit(written / name), expected)
    table = COUNTS.assign(person=PEOPLE["person"])
    for other in "one.raw", "two.raw", "two.bed":
        predicted = found.predict(PEOPLE, sparse=written / other)
        assert_allclose(predicted, expected.predict(PEOPLE, sparse=table), atol=1e-8)


@needs_plink
@pytest.mark.parametrize("name", ["one-long", "two", "two-long"])
def test_their_eigenvectors_give_one_fit(written, name):
    people = PEOPLE.assign(y=PEOPLE["y"] + 30 * pd.read_table(written / "two.eigenvec")["PC2"])
    found, expected = (fit(written / f"{stem}.eigenvec", people) for stem in (name, "one"))
    assert found.estimate.sparse.names == ["PC1", "PC2", "PC3"]
    assert "PC2" in found.selected()["term"].tolist()
    assert_same(found, expected, 1e-5)  # They write six digits.


@needs_plink
@pytest.mark.parametrize("repeat", [["rs10", "0", "12"], [".", "0", "11"]])
def test_the_command_for_repeated_snps_works(bed, tmp_path, repeat):
    changed = {"rs10": [repeat[0], "0", "11"], "rs11": repeat}
    rewrite(bed.with_suffix(".bim"), lambda f: [f[0], *changed.get(f[1], f[1:4]), *f[4:]])
    with pytest.raises(cc.CommonCurveError, match="More than one SNP") as caught:
        fit(bed)
    plink(tmp_path, re.search("plink2 .*", str(caught.value))[0].replace("OLD", "g"))
    expected = fit(COUNTS.drop(columns="rs11").assign(person=PEOPLE["person"]))
    found = fit(tmp_path / "NEW.bed")
    assert_allclose(
        found.predict(PEOPLE, sparse=tmp_path / "NEW.bed"), expected.predict(PEOPLE.join(COUNTS))
    )


@needs_plink
def test_the_flag_for_snps_with_no_name_works(bed, tmp_path, expected):
    rewrite(bed.with_suffix(".bim"), lambda fields: [fields[0], ".", *fields[2:]])
    plink(tmp_path, "plink2 --bfile g --export A")
    with pytest.raises(cc.CommonCurveError, match="have no name") as caught:
        fit(raw := tmp_path / "plink2.raw")
    plink(tmp_path, re.search("plink2 --.*'", str(caught.value))[0] + " --bfile g --export A")
    assert_allclose(fit(raw).predict(PEOPLE, sparse=bed), expected.predict(PEOPLE.join(COUNTS)))
