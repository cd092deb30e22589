"""Values in Parquet and Arrow files.

An array of records, or a record of arrays of one length, is a table with a column for each field.
Any other array is the one column `result`. Any other value is a table of one row, marked as such.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from dpc.lang.packed import Leaf, Packed
from dpc.lang.signature import ArrayOf, leaves
from dpc.runtime import arrow, columnar
from dpc.runtime.arguments import to_leaves
from dpc.runtime.arrow import pa
from dpc.runtime.casting import Misfit
from dpc.runtime.columns import rank_of
from dpc.runtime.device import readable
from dpc.runtime.extras import require
from dpc.runtime.layout import Layout
from dpc.runtime.ragged import adopt
from dpc.runtime.results import Publisher, from_leaves

_ONE_VALUE = b"dpc.one_value"


def parquet_data_set(path: Path) -> Any:
    """A file, or a folder of them, whose subfolders may be named `column=value`."""
    datasets = require("pyarrow.dataset", "arrow")
    path.stat()  # Arrow's error for a missing file gives no cause.
    options = datasets.ParquetFragmentScanOptions(page_checksum_verification=True)
    format = datasets.ParquetFileFormat(default_fragment_scan_options=options)
    return datasets.dataset(path.absolute(), format=format, partitioning="hive")


def columns_for(schema: Any, column: str | None, layout: Layout) -> list[str]:
    """Those that have to be read."""
    if column is None:
        return list(columnar.chosen(schema.names, layout))
    if column not in schema.names:
        raise Misfit(ValueError, f"there is no column `{column}`, only {', '.join(schema.names)}")
    return [column]


def read(path: Path, format: str, column: str | None, layout: Layout) -> Any:
    try:
        if format == "parquet":
            data = parquet_data_set(path)
            table = data.to_table(columns_for(data.schema, column, layout))
        else:
            with path.open("rb") as file:
                is_stream = not file.peek(6).startswith(b"ARROW1")
                data = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file).read_all()
            table = data.select(columns_for(data.schema, column, layout))
    except pa.ArrowException as error:
        size = f"its {path.stat().st_size} bytes are" if path.is_file() else "it is"
        raise ValueError(f"{size} not whole {format.title()} data: {error}") from None
    if layout.is_tabular and _ONE_VALUE not in (data.schema.metadata or {}):
        return adopt(table, layout)
    if len(table) != 1:
        raise Misfit(ValueError, f"expected one row for {layout.type}, got {len(table)}")
    row = to_leaves(table, Layout(ArrayOf(layout.type)))
    return from_leaves([_only_row(leaf) for leaf in row], layout, Publisher())


def _only_row(leaf: Any) -> Leaf[Any]:
    return Packed(leaf.dims[1:], leaf.data) if leaf.dims[1:] else readable(leaf.data).item()


def save(file: BinaryIO, format: str, value: Any, layout: Layout) -> None:
    parts = to_leaves(value, layout)
    marks = {}
    if not layout.is_tabular or len({p.dims[0] for p in parts if isinstance(p, Packed)}) > 1:
        value, marks = _as_one_row(parts, layout), {_ONE_VALUE: b""}
    if not isinstance(value, tuple | dict) or rank_of(value) > 1:
        value = {"result": value}
    table = pa.table(columnar.export_fields(value, arrow.Builder()), metadata=marks)
    if format == "parquet":
        require("pyarrow.parquet", "arrow").write_table(table, file, write_page_checksum=True)
    else:
        with pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table)


def _as_one_row(parts: Sequence[Leaf[Any]], layout: Layout) -> Any:
    row = [
        Packed((1, *part.dims), part.data)
        if isinstance(part, Packed)
        else Packed((1,), np.array([part], prim.dtype))
        for part, (prim, _) in zip(parts, leaves(layout.type), strict=True)
    ]
    return from_leaves(row, Layout(ArrayOf(layout.type)), Publisher())
