"""Values in files, whose format goes by their extension. Nothing here ever unpickles."""

import io
import json
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from dpc.lang.errors import RunError, Source, Span
from dpc.lang.prims import Primitive
from dpc.runtime import variants
from dpc.runtime.columns import to_lists
from dpc.runtime.extras import require
from dpc.runtime.layout import UNIT, Layout
from dpc.runtime.ragged import Ragged

READABLE = ".npy, .npz[:name], .json, .mtx, .parquet[:column] or .arrow[:column]"
WRITABLE = ".npy, .npz, .json, .parquet or .arrow"
_ARGUMENT = re.compile(r"(?i)(.*\.(npy|npz|json|mtx|parquet|arrow))/?(?::(.+))?")
_TABLES = ("parquet", "arrow")
# What the libraries raise for a file that is missing, damaged or of another format.
_UNREADABLE = (
    *(OSError, ValueError, TypeError, EOFError, OverflowError, RuntimeError, MemoryError),
    *(KeyError, SyntaxError, TokenError, zlib.error),
)


def names_a_file(argument: str) -> bool:
    return _ARGUMENT.fullmatch(argument) is not None


def parts(argument: str) -> tuple[Path, str, str | None]:
    """The path, the format and the name in `path` or `path:name`."""
    found = _ARGUMENT.fullmatch(argument)
    assert found
    return Path(found[1]), found[2].lower(), found[3]


def read(argument: str, layout: Layout) -> Any:
    """The value in a file, as `to_leaves` takes it."""
    path, format, name = parts(argument)
    try:
        if format == "npz":
            return _read_npz(path, name, layout)
        if format in _TABLES:
            from dpc.runtime import tables

            return tables.read(path, format, name, layout)
        if name:
            raise ValueError(f"a .{format} file has no part named {name!r}")
        if format == "npy":
            with path.open("rb") as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        return _read_json(path) if format == "json" else _read_mtx(path, layout)
    except zipfile.BadZipFile as error:
        problem = f"its {path.stat().st_size} bytes are not a whole archive: {error}"
        raise RunError(f"cannot read {path}: {problem}") from None
    except _UNREADABLE as error:
        raise RunError(f"cannot read {path}: {reason(error)}") from None


def reason(error: Exception) -> str:
    return (isinstance(error, OSError) and error.strerror) or str(error)


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        span = Span(Source(str(path), error.doc), error.pos, error.pos + 1)
        raise RunError(f"not valid JSON: {error.msg}", span) from None


def _read_mtx(path: Path, layout: Layout) -> Any:
    import scipy.io
    import scipy.sparse

    data = path.read_text("utf-8-sig", "replace").rstrip().encode() + b"\n"
    format, field = scipy.io.mminfo(io.BytesIO(data))[3:5]
    _check_mtx_entries(path, data, format, field)
    matrix = scipy.io.mmread(io.BytesIO(data))
    if isinstance(layout.base, Primitive):
        return matrix
    rows = scipy.sparse.csr_array(matrix)
    return rows.astype(np.int64) if field == "pattern" else rows  # Integers suit any number type.


def _check_mtx_entries(path: Path, data: bytes, format: str, field: str) -> None:
    """SciPy skips the rest of a line from its first odd character, so it would read 1,5 as 1."""
    if field == "complex":
        raise ValueError("complex matrices are not supported")
    parts = ["row", "column"] * (format == "coordinate") + ["value"] * (field != "pattern")
    real = rb"-?(?:(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?|(?i:nan|inf(?:inity)?))"
    number = rb"-?\d++" if "integer" in field else real
    entry = rb"[ \t]++".join(number if part == "value" else rb"\d++" for part in parts)
    valid = re.match(rb"(?:\s*+%.*+)*+\s*+.*+\n(?:\s*+" + entry + rb"[ \t]*+\n)*+\s*+", data)
    if valid and valid.end() < len(data):
        start, text = len(data[: valid.end()].decode()), data.decode()
        span = Span(Source(str(path), text), start, text.index("\n", start))
        raise RunError(
            f"expected `{' '.join(parts)}` in this {field} matrix, as plain numbers", span
        )


def _read_npz(path: Path, name: str | None, layout: Layout) -> Any:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        names = archive.files
        if name is None and {"format", "shape", "data"} <= {*names} and layout.is_tuple:
            import scipy.sparse

            return scipy.sparse.load_npz(path)
        if (
            name is None
            and len(names) == 1
            and (not layout.columns or (names == ["result"] and layout.is_sum))
        ):
            name = names[0]

        def gather(key: str, layout: Layout) -> Any:
            prefix = f"{key}." if key else ""
            if layout.is_sum and not layout.rank and (key in names or f"{prefix}0" in names):
                name = str(archive[key if key in names else f"{prefix}0"])
                payload = layout.columns.get(name)
                return (name, gather(f"{prefix}1", payload)) if payload else name
            if key in names:
                return archive[key]
            if layout.rank > 1 and f"{prefix}offsets" in names:
                return Ragged(archive[f"{prefix}offsets"], gather(f"{prefix}values", layout.row))
            if layout.columns:
                return {part: gather(prefix + part, of) for part, of in layout.columns.items()}
            if layout.type == UNIT:
                return ()
            wanted = f"it has no {key!r}" if key else f"choose an array, as in {path.name}:NAME"
            raise ValueError(f"{wanted}; it holds {', '.join(names) or 'nothing'}")

        return gather(name or "", layout)


def writer(path: Path, layout: Layout) -> Callable[[Any], None]:
    """Checks that a result could be saved, before the work of computing it."""
    save = _SAVERS.get(path.suffix.lower())
    if save is None:
        raise RunError(f"cannot write {path}: its name must end in {WRITABLE}")
    if path.suffix.lower()[1:] in _TABLES:
        require("pyarrow", "arrow")
    if save is _save_npy and (layout.has_offsets or not isinstance(layout.base, Primitive)):
        raise RunError(
            f"cannot write {path}: a .npy file holds one regular array, not {layout.type}",
            hint="write a .npz or .json file",
        )

    def write(value: Any) -> None:
        # The old file stays whole until the new one is.
        target = path.resolve()
        draft = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            try:
                with draft.open("wb") as file:
                    save(file, value, layout)
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            raise RunError(f"cannot write {path}: {reason(error)}") from None

    return write


def _save_npy(file: BinaryIO, value: Any, layout: Layout) -> None:
    np.save(file, value)


def _save_npz(file: BinaryIO, value: Any, layout: Layout) -> None:
    # np.savez takes names as keywords, so a field could not be called `file`.
    with zipfile.ZipFile(file, "w") as archive:
        for path, array in _named_arrays(value):
            with archive.open(f"{'.'.join(path) or 'result'}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _named_arrays(value: Any, *path: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, Ragged):
        value = {"offsets": value.offsets, "values": value.values}
    if isinstance(value, tuple | dict):
        for name, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _named_arrays(part, *path, str(name))
    else:
        yield path, value


def _save_json(file: BinaryIO, value: Any, layout: Layout) -> None:
    file.write(json.dumps(_plain(value, layout)).encode() + b"\n")


def _plain(value: Any, layout: Layout) -> Any:
    """Lists, tuples, dicts and Python's scalars."""
    if layout.has_offsets:
        elements = _plain(value.values, layout.row)
        return [elements[start:end] for start, end in pairwise(value.offsets.tolist())]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if layout.is_sum and not layout.rank:
        name, payload = variants.parts(value, layout)
        return [name, _plain(payload, layout.columns[name])] if name in layout.columns else name
    fields = [_plain(field, column) for field, column in layout.split(value)]
    named = dict(zip(layout.columns, fields, strict=True))
    record = tuple(fields) if layout.is_tuple else {**value, **named}
    return to_lists(record, layout.rank) if layout.rank else record


def _save_table(format: str, file: BinaryIO, value: Any, layout: Layout) -> None:
    from dpc.runtime import tables

    tables.save(file, format, value, layout)


_SAVERS: dict[str, Callable[[BinaryIO, Any, Layout], None]] = {
    ".npy": _save_npy,
    ".npz": _save_npz,
    ".json": _save_json,
    **{f".{format}": partial(_save_table, format) for format in _TABLES},
}
