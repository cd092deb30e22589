"""Runs an entry point on each partition of data that Dask or a Parquet data set holds.

This only builds a task graph. Entry points pickle as their source, so each worker compiles them
once, and Dask recomputes whatever a lost worker held.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dpc.api import Entry
from dpc.runtime import files
from dpc.runtime.casting import Misfit
from dpc.runtime.columnar import concatenate
from dpc.runtime.extras import require
from dpc.runtime.transfer import to_host

dask = require("dask", "dask")

__all__ = ["map_partitions"]


def map_partitions(entry: Entry, data: Any, /, *args: Any, combine: Entry | None = None) -> Any:
    """A `dask.delayed` value, for which `entry(partition, *args)` runs on each partition.

    The data is a Dask collection, a list of partitions, or the path of a Parquet file or folder,
    which may end in `.parquet:column`. `combine` takes two results and gives one. It has to be
    associative, and sees the partitions in order. Without it, the results are joined end to end.
    """
    _check(entry, len(args), combine)
    # Each of these is in the graph once, however many tasks use it.
    shared = [dask.delayed(value, traverse=False) for value in (_Held(entry), *args)]
    results = [
        dask.delayed(_apply)(shared[0], f"partition {number}", partition, *shared[1:])
        for number, partition in enumerate(_partitions(data, entry))
    ]
    if not results:
        raise ValueError("there are no partitions")
    if combine is None:
        return dask.delayed(concatenate)(results)
    held = dask.delayed(_Held(combine), traverse=False)
    while len(results) > 1:
        pairs = zip(results[::2], results[1::2], strict=False)
        joined = [dask.delayed(_apply)(held, "combining two results", *pair) for pair in pairs]
        results = joined + results[2 * len(joined) :]
    return results[0]


class _Held:
    """Dask would take a bare entry point for a task to run."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry


def _check(entry: Entry, extra: int, combine: Entry | None) -> None:
    for given in (entry, combine or entry):
        if not isinstance(given, Entry):
            raise TypeError(f"expected an entry point, such as module.main, not {given!r}")
    if len(entry.params) != 1 + extra:
        raise TypeError(entry.wrong_count(1 + extra))
    if combine and len(combine.params) != 2:
        raise TypeError(f"combine must take two results of `{entry.__name__}`, but is {combine!r}")
    if not combine and not entry.result.is_tabular:
        raise TypeError(f"results of type {entry.result.type} cannot be joined; pass combine=")


def _apply(held: _Held, place: str, *args: Any) -> Any:
    try:
        # The partition of a bag may be lazy.
        return to_host(held.entry(*(list(a) if isinstance(a, Iterator) else a for a in args)))
    except Exception as error:
        error.add_note(f"in {place}")
        raise


def _partitions(data: Any, entry: Entry) -> Sequence[Any]:
    if isinstance(data, str | os.PathLike):
        return _row_groups(os.fspath(data), entry)
    if isinstance(data, list):
        return [dask.delayed(partition, traverse=False) for partition in data]
    if not dask.is_dask_collection(data) or not hasattr(type(data), "to_delayed"):
        raise TypeError(
            "expected a Dask collection, a list of partitions or the path of Parquet data, "
            f"not {type(data).__name__}"
        )
    if hasattr(type(data), "rechunk"):  # An array, whose rows have to be whole.
        return list(data.rechunk(dict.fromkeys(range(1, data.ndim), -1)).to_delayed().ravel())
    return list(data.to_delayed())


def _row_groups(argument: str, entry: Entry) -> Sequence[Any]:
    from dpc.runtime import tables

    path, _, column = (
        files.parts(argument) if files.names_a_file(argument) else (argument, "", None)
    )
    data = tables.parquet_data_set(Path(path))
    try:
        columns = tables.columns_for(data.schema, column, entry.params[0])
    except Misfit as misfit:
        raise misfit.kind(f"in {path}, {misfit.message(entry.signature.params[0].name)}") from None
    groups = [group for file in data.get_fragments() for group in file.split_by_row_group()]
    reads = [dask.delayed(_read)(group, data.schema, columns) for group in groups]
    return reads or [data.schema.empty_table().select(columns)]


def _read(group: Any, schema: Any, columns: list[str]) -> Any:
    return group.to_table(schema=schema, columns=columns)
