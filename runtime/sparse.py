"""SciPy's sparse matrices, as rows of (column, value). SciPy's own loops trust every index."""

from copy import copy
from typing import Any

import numpy as np
import scipy.sparse

from dpc.runtime.casting import Misfit
from dpc.runtime.columns import Lists
from dpc.runtime.layout import Layout
from dpc.runtime.offsets import checked


def adopt(matrix: Any, layout: Layout | None) -> Lists:
    if matrix.ndim != 2:
        raise Misfit.expected("a sparse matrix with two dimensions", matrix)
    if layout and not (layout.is_tuple and (layout.rank, len(layout.columns)) == (2, 2)):
        raise Misfit(
            TypeError, f"expected {layout.type}, but a sparse matrix is rows of (column, value)"
        )
    try:
        if matrix.format == "csr":
            rows = Lists(matrix.indptr, (matrix.indices, matrix.data))
            if matrix.has_canonical_format:
                return rows
        csr = _verified(matrix).tocsr(copy=True)
        csr.sum_duplicates()
        return Lists(csr.indptr, (csr.indices, csr.data))
    except ValueError as error:
        raise Misfit(ValueError, f"this is not a valid sparse matrix: {error}") from None


def _verified(matrix: Any) -> Any:
    if matrix.format == "coo":
        return scipy.sparse.coo_array((matrix.data, matrix.coords), matrix.shape)
    if hasattr(matrix, "indptr"):
        checked(matrix.indptr)  # SciPy skips this if the last is 0.
        matrix = copy(matrix)  # Its check replaces attributes.
        matrix.check_format(full_check=True)
    return matrix


def export(rows: Lists, shape: tuple[int, int]) -> Any:
    parts = [*map(np.asarray, rows.values)] if isinstance(rows.values, tuple) else []
    if [part.ndim for part in parts] != [1, 1] or parts[0].dtype.kind not in "iu":
        raise TypeError("a sparse matrix is made of rows of (column, value), with integer columns")
    columns, values = parts
    if len(rows) != shape[0]:
        raise ValueError(f"the shape {shape} does not suit {len(rows)} rows")
    for column in (columns.min(), columns.max()) if len(columns) else ():
        if not 0 <= column < shape[1]:
            raise ValueError(f"column {column} is outside the shape {shape}")
    narrow = columns.dtype == np.int32 and len(columns) < 2**31
    offsets = np.array(rows.offsets, np.int32 if narrow else np.int64)
    arrays: Any = values, columns, offsets
    matrix = scipy.sparse.csr_array(arrays, shape)
    # SciPy sorts and sums in place when it sees fit, which would scramble the rows.
    return matrix if matrix.has_canonical_format else matrix.copy()
