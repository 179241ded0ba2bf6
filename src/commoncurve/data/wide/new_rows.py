"""The sparse columns that `predict` is given beside its rows."""

from typing import Any

from commoncurve.data.formats.matrices import MatrixReader, is_matrix, matrix_names
from commoncurve.data.sources import Source
from commoncurve.data.wide.apart import is_apart, with_apart
from commoncurve.errors import CommonCurveError, listing
from commoncurve.model.options import as_names
from commoncurve.model.sparse import SparseFit


def with_new_sparse(source: Source, sparse: Any, id: Any, fitted: SparseFit | None) -> Source:
    """Open `sparse=` for new rows. They are matched as the fit's were, unless `id` is given."""
    if sparse is None:
        if id is not None:
            raise CommonCurveError("id= matches rows to the table or file in sparse=, so give one.")
        return source
    if fitted is None:
        raise CommonCurveError("The fit has no sparse columns, so leave out sparse=.")
    if not is_apart(sparse, source.read):
        raise CommonCurveError(
            "In predict, sparse= takes a matrix, a table or the path of a file that exists. "
            "Leave it out if the columns are in the data."
        )
    usual = () if is_matrix(sparse) else fitted.ids
    source = with_apart(source, sparse, usual if id is None else as_names(id, "id"), fitted.names)
    assert source.apart is not None
    first, width = source.apart.parts[0], len(source.apart.columns)
    offered = len(fitted.names) + fitted.excluded
    if isinstance(first.reader, MatrixReader) and not (
        width == offered and set(fitted.names) <= set(matrix_names(width))
    ):
        raise CommonCurveError(
            f"The fit has {offered:,} sparse columns, {listing(fitted.names, 2)}, and "
            f"{first.name} is a matrix of {width:,}. Pass the columns in the form that the fit had."
        )
    return source
