"""Stata, SPSS and SAS files, which are read whole."""

import codecs
import io
import re
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from commoncurve.data.columns.factors import scalar_label
from commoncurve.data.columns.values import label
from commoncurve.data.formats.packaged import contents, library, loaded_parts
from commoncurve.data.locations.files import File, suffixes
from commoncurve.data.part import Part
from commoncurve.data.read_options import ReadOptions
from commoncurve.errors import CommonCurveError

DAY = timedelta(days=1).total_seconds()
# Display formats for times, dates and both, with the seconds in each stored unit, and day 0.
STATA = (r"%tcHH:MM(:SS)?", 1e-3), (r"%d|%td(D_m_Y|CCYY-NN-DD)?", DAY), (r"%t[cC]", 1e-3), "1960"
SPSS = (
    (r"D?TIME[\d.]*", 1),
    (r"[AEJS]?DATE[\d.]*", 1),
    (r"(DATETIME|YMDHMS)[\d.]*", 1),
    "1582-10-14",
)
SAS = (
    (r"(TIME(AMPM)?|HHMM|TOD|(IS|E|B)8601TM)[\d.]*", 1),
    (r"(DATE|WEEKDAT[EX]|(DDMMYY|MMDDYY|YYMMDD)[BCDNPS]?|(IS|E|B)8601DA)[\d.]*", DAY),
    (r"(DATETIME|DTDATE|(DATE|MDY)AMPM|(IS|E|B)8601D[TN])[\d.]*", 1),
    "1960",
)
STATISTICAL: dict[str, tuple[str, Any]] = {
    ".dta": ("read_dta", STATA),
    ".sav": ("read_sav", SPSS),
    ".zsav": ("read_sav", SPSS),
    ".por": ("read_por", SPSS),
    ".sas7bdat": ("read_sas7bdat", SAS),
    ".xpt": ("read_xport", SAS),
}


def statistical_parts(file: File, read: ReadOptions) -> list[Part]:
    """Read a file, in which pyreadstat blanks the declared missing codes."""
    pyreadstat = library("pyreadstat", "stats", file)
    suffix = suffixes(file.path)[0]
    function, calendar = STATISTICAL[suffix]
    options = {"encoding": _iconv(read.encoding)} if read.encoding and suffix != ".por" else {}
    try:
        frame, about = getattr(pyreadstat, function)(
            contents(file), disable_datetime_conversion=True, **options
        )
        formats = about.value_labels
        if suffix == ".sas7bdat" and (catalog := _catalog(file)):
            formats = pyreadstat.read_sas7bcat(catalog, **options)[1].value_labels
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise CommonCurveError(f"Cannot read {file.name}: {error}") from error
    columns, named = [], {}
    for i, (name, series) in enumerate(frame.items()):
        # Stata's labels for .a to .z are keyed by a letter, in a column of numbers.
        is_text = about.readstat_variable_types[name] == "string"
        labels = formats.get(about.variable_to_label.get(name), {})
        labels = {c: t for c, t in labels.items() if isinstance(c, str) == is_text and label(t)}
        shown = "" if is_text else about.original_variable_types[name] or ""
        columns.append(_dated(pa.array(series, from_pandas=True), shown, calendar))
        if labels:
            codes = map(scalar_label, _dated(pa.array(list(labels)), shown, calendar))
            named[i] = {c: label(t) for c, t in zip(codes, labels.values(), strict=True) if c}
    return loaded_parts(file, pa.table(columns, names=list(frame.columns)), read.style, named)


def _dated(values: pa.Array, shown: str, calendar: Any) -> pa.Array:
    """Turn numbers into dates or times if that is their display format.

    pyreadstat would go through Python's types, which stop at the year 9999 and at 24 hours.
    """
    *formats, origin = calendar
    for kind, (pattern, unit) in zip(("time", "date", "both"), formats, strict=True):
        if re.fullmatch(pattern, shown):
            seconds = np.clip(values.cast(pa.float64()).to_numpy(False) * unit, -9e12, 9e12)
            seconds = np.floor(seconds / DAY) * DAY if kind == "date" else seconds
            elapsed = np.round(seconds * 1e6).astype("m8[us]")
            dated = elapsed if kind == "time" else np.datetime64(origin, "us") + elapsed
            return pa.array(dated, mask=np.isnan(seconds))
    return values


def _iconv(encoding: str) -> str:
    """The name of a Python codec in iconv, which pyreadstat uses."""
    name = codecs.lookup(encoding).name.removesuffix("-sig").replace("mac-roman", "macintosh")
    return name.replace("iso8859", "iso-8859").replace("euc_", "euc-")


def _catalog(file: File) -> io.BytesIO | None:
    """SAS keeps value labels apart, in a catalog named after the table or `formats`."""
    folder, _, name = file.path.rpartition("/")
    for stem in (name.partition(".")[0], "formats"):
        path = f"{folder}/{stem}.sas7bcat"
        try:
            found = File.found(path, path, file.filesystem)
        except CommonCurveError:
            continue
        return contents(found)
    return None
