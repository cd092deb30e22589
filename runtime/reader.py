"""Reads values of known types from a stream in Futhark's text and binary formats.

The type directs the reading, so a literal needs no suffix and `[]` needs no `empty(...)`. What
comes out is a Python value for `to_leaves`, which checks ranges and the lengths of rows.
"""

import math
import re
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from dpc.lang.errors import RunError, Source, Span
from dpc.lang.prims import BY_DTYPE, Prim, Primitive, Scalar
from dpc.lang.signature import ArrayOf, SumOf
from dpc.runtime import binary, bulk
from dpc.runtime.layout import UNIT, Layout
from dpc.runtime.literals import read_word
from dpc.runtime.ragged import Ragged

_BLANK = re.compile(rb"(?:\s+|" + bulk.COMMENT.pattern + rb")*+")
_WORD = re.compile(rb"#?(?:(?!--)[\w.+'-])++")
_NAME = re.compile(rb"[\w']+")
_CONSTRUCTOR = re.compile(rb"#[\w']+")
_SHAPED_TYPE = re.compile(rb"((?:\[\d{1,18}\])+)(\w+)")
STRING = re.compile(rb'"((?:[^"\\\n]|\\.)*+)"')
_ESCAPES = {b"n": b"\n", b"t": b"\t", b"r": b"\r", b"\\": b"\\", b'"': b'"', b"'": b"'"}
_SHORT = 100  # So few bytes are read sooner by tokens than in bulk.
# A few bytes can claim any number of empty rows, and each takes memory once rows have offsets.
_MAX_CLAIMED_ROWS = 1 << 22


class Reader:
    """A cursor over `data`, which always rests on the start of a token. Faults are RunErrors."""

    def __init__(self, name: str, data: bytes, start: int = 0) -> None:
        self.name = name
        self.data = data.removeprefix(b"\xef\xbb\xbf")
        self.seen_binary = False
        self._open_lists = 0
        self._claimed_rows = 0
        self.move_to(start)

    # Tokens

    def move_to(self, position: int) -> None:
        blank = _BLANK.match(self.data, position)
        self.position = blank.end() if blank else position

    def at(self, token: bytes) -> bool:
        return self.data.startswith(token, self.position)

    def at_end(self) -> bool:
        return self.position == len(self.data)

    def expect_end(self) -> None:
        if not self.at_end():
            self.expected("no more values")

    def accept(self, token: bytes) -> bool:
        if found := self.at(token):
            self.move_to(self.position + len(token))
        return found

    def expect(self, token: bytes) -> None:
        if not self.accept(token):
            self.expected(f"`{token.decode()}`")

    def match(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        if found := pattern.match(self.data, self.position):
            self.move_to(found.end())
        return found

    def expected(self, wanted: object) -> NoReturn:
        word = _WORD.match(self.data, self.position)
        token = word[0][:40] if word else self.data[self.position : self.position + 4]
        found = token.decode(errors="replace")[: 40 if word else 1]
        shown = f"`{found}`" if found.isprintable() else ascii(found)
        self.fail(f"expected {wanted}, found {shown if found else 'the end of the input'}")

    def fail(self, problem: str) -> NoReturn:
        if self.seen_binary:
            raise RunError(f"{self.name}, byte {self.position}: {problem}")
        raise RunError(problem, self.span())

    def span(self) -> Span:
        before = self.data[: self.position].decode(errors="replace").replace("\r\n", "\n")
        after = self.data[self.position : self.position + 400].decode(errors="replace")
        source = Source(self.name, before + after.replace("\r\n", "\n"))
        word = _WORD.match(self.data, self.position)
        return Span(source, len(before), len(before) + (len(word[0]) if word else 1))

    # Values

    def value(self, layout: Layout) -> Any:
        """The parts of a tuple may come with no brackets or commas, each as text or binary."""
        if not layout.rank and layout.is_tuple and not self.at(b"("):
            return tuple(self.value(column) for column in layout.columns.values())
        if self.at(b"b\x02"):
            return self._binary(layout)
        is_long = len(self.data) - self.position > _SHORT
        if is_long and self.at(b"[") and isinstance(layout.base, Primitive):
            start, examine = self.position, partial(self._find_fault, layout)
            if found := bulk.read_array(self.data, start, layout.rank, layout.base, examine):
                self.move_to(found[1])
                return found[0]
            self.move_to(start)
        return self._text(layout)

    def _find_fault(self, layout: Layout, position: int, depth: int) -> None:
        """Reads on from inside `depth` brackets, so that a late fault is found without delay."""
        if depth > 1:
            self._find_fault(layout.row, position, depth - 1)
            self._end_item(b"]")
        else:
            self.move_to(position)
        for _ in self._items(b"]"):
            self._text(layout.row)

    def _text(self, layout: Layout) -> Any:
        if layout.is_tuple and not layout.rank:
            return self._tuple(layout)
        if self.at(b"("):
            return self._parenthesised(layout)
        if layout.rank:
            return self._array(layout)
        if isinstance(layout.base, Primitive):
            return self._scalar(layout.base)
        if isinstance(layout.base, SumOf):
            return self._variant(layout, layout.base)
        return self._record(layout)

    def _parenthesised(self, layout: Layout) -> Any:
        start = self.position
        self.expect(b"(")
        if not self.at(b"("):
            value = self._text(layout)
            if self.accept(b")"):
                return value
        self.move_to(start)
        self.expected(layout.type)

    def _variant(self, layout: Layout, type: SumOf) -> Any:
        found = _CONSTRUCTOR.match(self.data, self.position)
        name = found[0].decode() if found else ""
        if name not in type.tags:
            self.expected(f"a constructor of {type}")
        self.match(_CONSTRUCTOR)
        if name not in layout.columns:
            return name
        payload = layout.columns[name]
        if len(type.variants[type.tags[name]][1]) == 1:
            return name, self._text(payload)
        return name, tuple(self._text(part) for part in payload.columns.values())

    def _items(self, close: bytes) -> Iterator[None]:
        """Stops at each of a list of items, for the caller to read it."""
        self._open_lists += 1
        while not self.accept(close):
            yield
            self._end_item(close)
        self._open_lists -= 1

    def _end_item(self, close: bytes) -> None:
        if not self.accept(b",") and not self.at(close):
            self.expected(f"`,` or `{close.decode()}`")

    def _array(self, layout: Layout) -> Any:
        if self.accept(b"["):
            return [self._text(layout.row) for _ in self._items(b"]")]
        if self.accept(b"empty"):
            return self._empty(layout)
        if (layout.rank, layout.base) == (1, Prim.U8) and self.at(b'"'):
            return self._string()
        self.expected(layout.type)

    def _scalar(self, prim: Primitive) -> Scalar:
        word = _WORD.match(self.data, self.position)
        scalar = read_word(word[0], prim) if word else None
        if word is None or scalar is None:
            self.expected(prim)
        self.move_to(word.end())
        return scalar

    def _empty(self, layout: Layout) -> NDArray[Any]:
        self.expect(b"(")
        found = _SHAPED_TYPE.match(self.data, self.position)
        shape = [int(size) for size in re.findall(rb"\d+", found[1])] if found else []
        if not isinstance(layout.base, Primitive):
            self.fail(f"an empty {layout.type} is written []")
        if not found or found[2].decode() != str(layout.base) or len(shape) != layout.rank:
            self.expected(f"{layout.type} with its sizes")
        try:
            array = np.empty(0, layout.base.dtype).reshape(shape)
        except ValueError:
            self.fail("an empty array needs a dimension of size 0, and none that is too large")
        self._count_empty_rows(array, layout)
        self.move_to(found.end())
        self.expect(b")")
        return array

    def _count_empty_rows(self, array: NDArray[Any], layout: Layout) -> None:
        if not array.size and (layout.has_offsets or self._open_lists):
            self._claimed_rows += len(array) and math.prod(takewhile(bool, array.shape))
            if self._claimed_rows > _MAX_CLAIMED_ROWS:
                self.fail(f"this {layout.type} claims over {_MAX_CLAIMED_ROWS:,} empty rows")

    def _string(self) -> bytes:
        def unescape(escape: re.Match[bytes]) -> bytes:
            if escape[1].isdigit() and int(escape[1]) < 0xD800:
                return chr(int(escape[1])).encode()
            return _ESCAPES.get(escape[1]) or self.fail("this string has an unknown escape")

        found = STRING.match(self.data, self.position) or self.fail("this string has no end")
        string = re.sub(rb"\\(\d{1,7}|.)", unescape, found[1])
        self.move_to(found.end())
        return string

    def _tuple(self, layout: Layout) -> tuple[Any, ...]:
        if not self.accept(b"("):
            self.expected(layout.type)
        fields: list[Any] = []
        for column in layout.columns.values():
            if fields:
                self.expect(b",")
            fields.append(self._text(column))
        self.expect(b")")
        return tuple(fields)

    def _record(self, layout: Layout) -> dict[str, Any]:
        if not self.accept(b"{"):
            self.expected(layout.type)
        fields: dict[str, Any] = {}
        for _ in self._items(b"}"):
            found = _NAME.match(self.data, self.position)
            name = found[0].decode() if found else ""
            if name not in layout.columns or name in fields:
                self.expected(f"another field of {layout.type}")
            self.match(_NAME)
            self.expect(b"=")
            fields[name] = self._text(layout.columns[name])
        return fields

    def _binary(self, layout: Layout) -> Any:
        self.seen_binary = True
        if layout.is_sum and not layout.rank:
            name = self._binary(Layout(ArrayOf(Prim.U8))).tobytes().decode(errors="replace")
            return (name, self._binary(layout.columns[name])) if name in layout.columns else name
        if layout.columns and not layout.has_offsets:
            return {name: self._binary(column) for name, column in layout.columns.items()}
        if layout.type == UNIT:
            return ()
        try:
            array, end = binary.decode(self.data, self.position)
        except ValueError as error:
            self.fail(f"cannot read a binary {layout.type}: {error}")
        if layout.has_offsets and array.ndim == 1:
            self.move_to(end)
            values = self._binary(layout.row)
            try:
                return Ragged(array, values)
            except (TypeError, ValueError) as error:
                self.fail(f"in the {layout.type} that ends here, {error}")
        found = BY_DTYPE[array.dtype.name]
        if (array.ndim, found) != (layout.rank, layout.stored_as):
            self.fail(f"expected {layout.type}, found a binary {'[]' * array.ndim}{found}")
        self._count_empty_rows(array, layout)
        self.move_to(end)
        return array
