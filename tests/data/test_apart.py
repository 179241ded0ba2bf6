"""Sparse columns in a matrix, a second table or a .bed, and how their rows are found."""

import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse as scipy_sparse

import commoncurve as cc
from commoncurve.data.schema import resolve_schema
from commoncurve.data.sources import ReadOptions, open_source
from commoncurve.data.whole import load_sites
from commoncurve.data.wide.apart import with_apart
from commoncurve.data.wide.matching import match_rows
from commoncurve.model.options import as_names, make_options
from genotypes import FORMULA, cohort, write_bed

PEOPLE, COUNTS = cohort()
TABLE = COUNTS.assign(person=PEOPLE.person)
SHUFFLED = TABLE.sample(frac=1, random_state=0)
BY_SITE = dict(list(PEOPLE.groupby("site")))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def expected():
    return cc.fit(FORMULA, PEOPLE.join(COUNTS), site="site", sparse="rs*")


def bed(table=SHUFFLED, name="g.bed", **options):
    return str(write_bed(name, table.drop(columns="person"), table.person, **options))


def csv(table, name="g.csv"):
    table.to_csv(name, index=False)
    return name


def load(sparse, data=PEOPLE, read=None, budget=10**9, id=None, **options):
    options.setdefault("site", None if isinstance(data, dict) else "site")
    options = make_options(FORMULA, sparse="*", **options)
    source = with_apart(open_source(data, read or ReadOptions()), sparse, as_names(id, "id"))
    matched = match_rows(source, resolve_schema(source, options))
    return load_sites(matched.source.parts, matched.schema, budget=budget)


def check(sites, people=PEOPLE, counts=COUNTS):
    """Each site holds the counts of its complete rows, in their order, with gaps at the mean."""
    assert list(sites) == ["a", "b"]
    for name, site in sites.items():
        rows = people[(people.site == name) & people.y.notna()]
        own = counts.loc[rows.index]
        assert_array_equal(site.chunk.numbers["y"], rows.y)
        found = np.vstack([block.copy() for _, block in site.wide.blocks()])
        assert_allclose(found.T, own.fillna(own.mean()).fillna(0), rtol=1e-14)
        assert_array_equal(site.wide.measured, own.notna().any())


def parquet(table):
    table.to_parquet("g.parquet", row_group_size=25)
    return "g.parquet"


def plink_text(table):
    fields = {"FID": 0, "IID": table.person, "PAT": 0, "MAT": 0, "SEX": 1, "PHENOTYPE": -9}
    pd.DataFrame(fields).join(table[list(COUNTS)]).to_csv("g.raw", sep="\t", index=False)
    return "g.raw"


def halves(table, write, axis):
    """Two files, with half of the people each or half of the columns."""
    columns = ([*COUNTS.columns[k::2], "person"] for k in (0, 1))
    tables = [table[:50], table[50:]] if axis == 0 else [table[some] for some in columns]
    return [write(half, f"half{k}.{write.__name__}") for k, half in enumerate(tables)]


TABLES = {
    "pandas": lambda table: table,
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "csv": csv,
    "parquet": parquet,
    "bed": bed,
    "plink text": plink_text,
    "beds of some people": lambda table: halves(table, bed, 0),
    "beds of some SNPs": lambda table: halves(table, bed, 1) and "half*.bed",
    "files of some people": lambda table: halves(table, csv, 0),
}
MATRICES = {
    "rows first": np.ascontiguousarray,
    "columns first": np.asfortranarray,
    "masked": lambda x: np.ma.array(np.nan_to_num(x, nan=9).astype("i1"), mask=np.isnan(x)),
    "csr": scipy_sparse.csr_matrix,
    "coo": scipy_sparse.coo_array,
}


@pytest.fixture
def small_tiles(monkeypatch):
    for module in "part", *(f"formats.{x}" for x in ("frames", "parquet", "matrices", "records")):
        monkeypatch.setattr(f"commoncurve.data.{module}.TILE_CELLS", 200)
    for module in "wide.panels", "wide.store":
        monkeypatch.setattr(f"commoncurve.data.{module}.BAND", 8)
    monkeypatch.setattr("commoncurve.data.formats.frames.PART_ROWS", 70)


@pytest.mark.parametrize("form", TABLES)
def test_tables_are_matched_by_id_or_by_position(form, small_tiles):
    check(load(TABLES[form](SHUFFLED), id="person", budget=2000))
    check(load(TABLES[form](TABLE)))


@pytest.mark.parametrize("form", MATRICES)
def test_matrices_are_matched_by_position(form, small_tiles):
    check(load(MATRICES[form](COUNTS.to_numpy())))


def test_ids_may_be_an_index_or_a_column_of_a_file():
    check(load(SHUFFLED.set_index("person"), id="person"))
    check(load(SHUFFLED.set_index("person").rename_axis(None), id="person"))
    check(load(SHUFFLED, PEOPLE.set_index("person"), id="person"))
    check(load(SHUFFLED, BY_SITE, id="person"))
    PEOPLE.to_parquet("people.parquet")
    check(load(SHUFFLED, "people.parquet", id="PERSON"))


@pytest.mark.parametrize("data", [PEOPLE, BY_SITE], ids=["column", "mapping"])
def test_each_site_may_have_its_own_source_and_columns(data):
    a, b = TABLE[::2].drop(columns="rs05"), TABLE[1::2].drop(columns="rs07")
    joined = pd.concat([a, b])[list(COUNTS)]
    check(load({"a": bed(a), "b": b}, data), counts=joined)
    check(load({"a": bed(a[::-1]), "b": b[::-1], "c": b}, data, id="person"), counts=joined)
    check(load({"a": COUNTS[::2].to_numpy(), "b": COUNTS[1::2].to_numpy()}, data))


def test_a_bed_counts_allele_1_and_ignores_codes_for_missing():
    """The bytes are spelt out: from the low bits up, 00 is two of A1 and 01 is no call."""
    path = write_bed("g.bed", COUNTS[:4][["rs00"]], PEOPLE.person[:4])
    path.write_bytes(bytes([0x6C, 0x1B, 0x01, 0b01_11_10_00]))
    people = PEOPLE[:4].assign(y=5.0, site="a")
    wide = load(path, people, ReadOptions(missing=[2]))["a"].wide
    assert wide.columns(np.array([0])).tolist() == [[2, 1, 0, 1]]
    assert wide.filled == 1


@pytest.mark.parametrize(
    ("first", "second", "swapped"),
    [
        ("AG", "GA", True),
        ("AT", "TA", True),
        ("AG", "ag", False),
        ("0G", "AG", False),
        ("0G", "G0", True),
        ("0G", "0A", True),
        ("AG", "0A", True),
    ],
)
def test_beds_count_one_allele(first, second, swapped):
    b = TABLE[1::2].assign(rs00=2 - TABLE.rs00 if swapped else TABLE.rs00)
    beds = {
        "a": bed(TABLE[::2], "a.bed", alleles={"rs00": first}),
        "b": bed(b, "b.bed", alleles={"rs00": second}),
    }
    check(load(beds))


def test_beds_on_different_strands_are_refused():
    beds = {"a": bed(TABLE[::2], "a.bed"), "b": bed(TABLE[1::2], alleles={"rs04": "TC"})}
    with pytest.raises(cc.CommonCurveError, match=r"'rs04' has .*A/G in a\.bed, but T/C in g\.bed"):
        load(beds)


def test_a_bed_gives_the_fit_of_its_table_and_predicts_once_saved(expected):
    fit = cc.fit(FORMULA, PEOPLE, site="site", sparse=bed(), id="person")
    assert {"rs00", "rs01"} <= set(fit.selected().term)
    for table in "curve", "selected":
        pd.testing.assert_frame_equal(getattr(fit, table)(), getattr(expected, table)())
    fit.save("fit.json")
    fit, wanted = cc.load("fit.json"), expected.predict(PEOPLE.join(COUNTS))
    assert_allclose(fit.predict(PEOPLE, sparse="g.bed"), wanted)
    assert_allclose(fit.predict(PEOPLE, sparse=COUNTS, id=[]), wanted)
    assert_allclose(fit.predict(PEOPLE.join(COUNTS)), wanted)

    # Other people's file may count the other allele, lack unused SNPs, and lack a person.
    new = SHUFFLED.assign(rs00=2 - SHUFFLED.rs00).drop(index=5, columns="rs11")
    found = fit.predict(PEOPLE, sparse=bed(new, "new.bed", alleles={"rs00": "GA"}))
    assert_allclose(found, np.where(PEOPLE.index == 5, np.nan, wanted))
    assert_allclose(fit.predict(PEOPLE.iloc[[7, 2, 7]], sparse="g.bed"), wanted[[7, 2, 7]])
    with pytest.raises(cc.CommonCurveError, match=r"no column 'rs00' in the data.*as sparse="):
        fit.predict(PEOPLE)
    with pytest.raises(cc.CommonCurveError, match=r"no column 'rs01' in few\.bed"):
        fit.predict(PEOPLE, sparse=bed(SHUFFLED.drop(columns="rs01"), "few.bed"))
    with pytest.raises(cc.CommonCurveError, match="is a matrix of 12"):
        fit.predict(PEOPLE, sparse=COUNTS.to_numpy())


def test_a_matrix_gives_the_fit_of_its_table(expected, monkeypatch):
    monkeypatch.setattr("commoncurve.data.whole.TILE_CELLS", 100)
    matrix = scipy_sparse.csr_array(COUNTS.to_numpy())
    fit = cc.fit(FORMULA, PEOPLE, site="site", sparse=matrix)
    pd.testing.assert_frame_equal(fit.curve(), expected.curve())
    assert {"sparse[0]", "sparse[1]"} <= set(fit.selected().term)
    assert_allclose(fit.predict(PEOPLE, sparse=matrix), expected.predict(PEOPLE.join(COUNTS)))
    with pytest.raises(cc.CommonCurveError, match=r"has 12 sparse columns.* a matrix of 11"):
        fit.predict(PEOPLE, sparse=matrix[:, 1:])


def test_unmatched_rows_are_counted_under_their_own_cause():
    people = PEOPLE.assign(person=PEOPLE.person.where(PEOPLE.index != 8))
    table = SHUFFLED.drop(index=[0, 2, 3])
    fit = cc.fit(FORMULA, people, site="site", sparse=table, id="person")
    assert fit.rows.set_index("site").to_dict("list") == {
        "read": [60, 60],
        "used": [57, 59],
        "dropped": [3, 1],
        "missing person": [1, 0],
        "no match in sparse=": [2, 1],
    }
    assert "1 id(s) in sparse= have no row in the data." in fit.notes
    check(load(table, people, id="person"), PEOPLE.drop(index=[0, 2, 3, 8]))


def test_numbers_match_however_they_are_stored_and_padding_is_kept():
    people = PEOPLE.assign(person=np.arange(120.0))
    check(load(bed(SHUFFLED.assign(person=SHUFFLED.index)), people, id="person"))
    ids = pd.Series(["007", "7", *map(str, range(100, 218))])
    check(load(csv(SHUFFLED.assign(person=ids)), PEOPLE.assign(person=ids), id="person"))
    padded = bed(SHUFFLED.assign(person=[f"{i:03}" for i in SHUFFLED.index]))
    with pytest.raises(cc.CommonCurveError, match=r"id '0' of the data .* which has '000'"):
        load(padded, people, id="person")


def test_people_may_be_known_by_family_and_individual():
    people = PEOPLE.assign(FID=PEOPLE.index // 4, IID=PEOPLE.index % 4)
    path = bed(SHUFFLED.assign(person=SHUFFLED.index % 4), fids=SHUFFLED.index // 4)
    check(load(path, people, id=["FID", "IID"]))
    check(load(path, people, id=["IID", "FID"]))
    with pytest.raises(cc.CommonCurveError, match=r"More than one row .* name both columns"):
        load(path, people, id="IID")
    with pytest.raises(cc.CommonCurveError, match=r"More than one row of g\.bed has the id '0'"):
        load(path, people[:4], id="IID")


def test_one_persons_visits_share_genotypes_if_they_are_a_cluster():
    visits = pd.concat([PEOPLE, PEOPLE[::3]])
    check(load(bed(), visits, id="person", cluster="person"), visits)
    with pytest.raises(cc.CommonCurveError, match=r"has the id 'p0'.* as cluster="):
        load(bed(), visits, id="person")


@pytest.mark.parametrize(
    ("sparse", "id", "message"),
    [
        (lambda: COUNTS[1:], None, "120 rows in the data, but 119 in sparse="),
        (lambda: COUNTS.to_numpy().T, None, "120 rows in the data, but 12 in"),
        (lambda: COUNTS[::-1], None, "same index in different orders"),
        (lambda: csv(SHUFFLED), None, "Pass id='person'"),
        (bed, None, "Pass id='person'"),
        (lambda: COUNTS.to_numpy(), "person", "cannot find rows in sparse=, a matrix"),
        (lambda: COUNTS.to_numpy().astype(str), None, "real numbers"),
        (lambda: COUNTS, "person", "no column 'person' in sparse="),
        (lambda: TABLE, "who", "no column 'who' in the data"),
        (lambda: TABLE.assign(person=TABLE.index), "person", "No id of the data is in sparse="),
        (lambda: [TABLE, TABLE[:3]], "person", "have a row with the id 'p0' and the column"),
        (lambda: TABLE[["person"]], "person", "no column in sparse= beyond the ids"),
        (lambda: TABLE.assign(rs03="AG"), "person", "'rs03' holds 'AG'"),
        (lambda: {"a": TABLE, "B": TABLE}, "person", "nothing for the site 'b'. Did you mean 'B'"),
        (lambda: {"a": np.ones((60, 2)), "b": np.ones((60, 3))}, None, "matrices of one width"),
        (lambda: "absent.bed", None, "If it is a path, check it"),
        (lambda: bed().replace("bed", "fam"), None, "Give only the .bed"),
        (lambda: csv(TABLE, "g.vcf"), None, "--make-bed"),
        (lambda: "p*", "person", "sparse= gives no table"),
        (lambda: None, "person", "sparse= gives no table"),
    ],
)
def test_what_cannot_be_matched_is_refused(sparse, id, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        cc.fit(FORMULA, PEOPLE, site="site", sparse=sparse(), id=id)


@pytest.mark.parametrize(
    ("suffix", "change", "message"),
    [
        (".bed", lambda held: held[:-1], "It is cut short"),
        (".bed", lambda held: b"chr1\t5\t9\n", "not a PLINK .bed"),
        (".fam", lambda held: held.replace(b" -9\n", b"\n", 1), r"g\.fam"),
        (".fam", lambda held: b"", r"Cannot read g\.fam"),
        (".bim", lambda held: held.replace(b"rs01", b"rs00"), "is named 'rs00'"),
        (".bim", None, r"Cannot read g\.bim"),
    ],
)
def test_a_damaged_bed_is_named(suffix, change, message, tmp_path):
    path, file = bed(), tmp_path / f"g{suffix}"
    file.write_bytes(change(file.read_bytes())) if change else file.unlink()
    with pytest.raises(cc.CommonCurveError, match=message):
        load(path, id="person")


def test_lists_with_spaces_windows_lines_and_nameless_snps_are_read(tmp_path):
    path, bim = bed(), tmp_path / "g.bim"
    text = bim.read_bytes().replace(b"rs00", b".").replace(b"rs01", b".")
    bim.write_bytes(text.replace(b"\t", b" ").replace(b"\n", b"\r\n").rstrip())
    assert with_apart(open_source(PEOPLE), path, ()).apart.columns[:2] == ("1:1:A:G", "1:2:A:G")
    check(load(path, id="person"))


def test_the_absent_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "bed_reader", None)
    with pytest.raises(cc.CommonCurveError, match=r"commoncurve\[plink\]"):
        load(bed(), id="person")


@pytest.mark.parametrize("form", ["scipy", "bed"])
def test_neither_a_bed_nor_a_scipy_matrix_is_held_dense(form, monkeypatch):
    for module in "wide.panels", "wide.store":
        monkeypatch.setattr(f"commoncurve.data.{module}.BAND", 16)
    rows, columns = 4000, 2000
    people = pd.DataFrame({"y": 1.0, "w": np.arange(rows), "site": "a"})
    sparse = scipy_sparse.eye_array(rows, columns, dtype=np.int8)
    if form == "bed":
        sparse = write_bed("g.bed", pd.DataFrame(np.ones((4, columns))), range(4))
        sparse.write_bytes(b"\x6c\x1b\x01" + b"\xaa" * (rows // 4 * columns))
        sparse.with_suffix(".fam").write_text("".join(f"0 p{i} 0 0 0 0\n" for i in range(rows)))
    tracemalloc.start()
    try:
        wide = load(sparse, people)["a"].wide
        total = sum(block.sum() for _, block in wide.blocks())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert total == (rows * columns if form == "bed" else columns)
    assert peak < rows * columns / 2
