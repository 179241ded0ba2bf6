"""The ids of a part's rows, as text that is the same however a table stores them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from commoncurve.data.columns.factors import to_factor
from commoncurve.data.columns.values import BadValueError, Column, Rule, Style
from commoncurve.data.formats.frames import PandasReader
from commoncurve.data.formats.matrices import MatrixReader
from commoncurve.data.formats.plink import BedReader, has_plink_ids, is_plink_text
from commoncurve.data.part import Header, Part
from commoncurve.errors import CommonCurveError

# One text for each row, which is empty where the value is missing.
Texts = NDArray[np.object_]

# 7.0 is 7, as a gap makes floats of a column of whole numbers. 007 stays as it is.
AS_ID = Rule(spelling="whole")
BETWEEN = "\t"


def row_count(part: Part) -> int:
    if isinstance(part.reader, BedReader):
        return len(part.reader.people)
    if isinstance(part.reader, MatrixReader):
        return int(part.reader.matrix.shape[0])
    return sum(count for count, _ in part.batches(()))


def read_labels(part: Part, name: str, rule: Rule) -> Texts:
    """A column's label in each row."""
    found, start = [np.zeros(0, object)], 0
    for count, columns in part.batches([name]):
        try:
            factor = to_factor(columns[name], rule)
        except BadValueError as error:
            raise part.bad_value(name, start, error) from None
        found.append(np.array([*factor.labels, ""], object)[factor.codes])
        start += count
    return np.concatenate(found)


def data_ids(part: Part, names: Sequence[str], plink: bool = False) -> Texts:
    """The ids in these columns, or in levels of a pandas index that have their names."""
    return _joined([_column(part, name) for name in names], _plink_fields(names) if plink else ())


def knows_by_plink_ids(part: Part, names: Sequence[str]) -> bool:
    """Whether the ids `names` stand for a table's FID and IID."""
    if isinstance(part.reader, BedReader) or is_plink_text(part):
        return True
    ours = {name.upper().lstrip("#") for name in part.stored(names)}
    return has_plink_ids(part) and ours <= {"FID", "IID"}


def sparse_ids(part: Part, names: Sequence[str]) -> Texts:
    """The same for sparse columns, where PLINK's fields or a nameless index may stand in."""
    reader = part.reader
    if isinstance(reader, BedReader):
        fields = _plink_fields(names)
        columns = [_texts(pa.array(reader.people[field], pa.string())) for field in fields]
        return _joined(columns, fields)
    if knows_by_plink_ids(part, names):
        return data_ids(part, _plink_fields(names), plink=True)
    if isinstance(reader, PandasReader) and len(names) == 1 and not part.stored(names):
        index = reader.frame.index
        # Whole numbers are as likely to be what is left of the row numbers.
        if index.names == [None] and index.dtype.kind == "O":
            return _level(part, 0)
    return data_ids(part, names)


def shown(text: str) -> str:
    return repr(text.replace(BETWEEN, " "))


def _plink_fields(names: Sequence[str]) -> list[str]:
    """One id is the IID, and two are the FID and the IID, unless their names say otherwise."""
    if len(names) > 2:
        raise CommonCurveError("PLINK knows a person by IID, or by FID and IID: id= names more.")
    fields = [name.upper().lstrip("#") for name in names]
    if fields[-1] == "FID" or fields[0] == "IID":
        return ["IID", "FID"] if len(names) == 2 else fields
    return ["FID", "IID"][-len(names) :]


def _column(part: Part, name: str) -> Texts:
    if isinstance(part.reader, PandasReader) and not part.stored([name]):
        levels = Header(level or "" for level in part.reader.frame.index.names)
        if (level := levels.find(name)) is not None:
            return _level(part, levels.position[level])
    return read_labels(part, name, AS_ID)


def _level(part: Part, level: int) -> Texts:
    assert isinstance(part.reader, PandasReader)
    frame = part.reader.frame.index.get_level_values(level).to_frame(index=False)
    reader = PandasReader(frame, Header(["index"]), part.reader.style)
    return read_labels(Part(part.name, 0, reader, part.first_row), "index", AS_ID)


def _texts(values: pa.Array) -> Texts:
    factor = to_factor(Column(values, Style(untyped=True)), AS_ID)
    return np.array([*factor.labels, ""], object)[factor.codes]


def _joined(columns: list[Texts], fields: Sequence[str]) -> Texts:
    """Among PLINK's `fields`, the family NA is one like any other, though readers blank it."""
    if len(fields) > 1:
        family = fields.index("FID")
        columns[family] = np.where(columns[family] == "", "NA", columns[family])
    joined = columns[0]
    for column in columns[1:]:
        joined = np.where((joined == "") | (column == ""), "", joined + BETWEEN + column)
    return joined
