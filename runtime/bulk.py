"""Reads an array of primitives, of any rank, in a few NumPy passes over each block of its text.

A block ends with a comma or with the array, so all that the next needs to know is the depth.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.lang.prims import Primitive
from dpc.runtime.literals import read_words
from dpc.runtime.ragged import Ragged

COMMENT = re.compile(rb"--[^\r\n]*+")
# In bytes. Blocks grow, so that a short array costs little however much follows it.
_FIRST_BLOCK, _LARGEST_BLOCK = 1 << 14, 1 << 18
_BLANKS = b" \t\r\n\f\v"
_OPEN, _CLOSE, _COMMA, _WORD, _BLANK = range(5)
_KINDS = bytes(
    b"[],".index(c) if c in b"[]," else _BLANK if c in _BLANKS else _WORD for c in range(256)
)
_TO_SPACES = bytes.maketrans(b"[]," + _BLANKS, b" " * 9)


def read_array(
    data: bytes,
    start: int,
    rank: int,
    prim: Primitive,
    examine: Callable[[int, int], None] | None = None,
) -> tuple[Any, int] | None:
    """The array that opens at `start`, with ragged rows, and where it ends.

    None means that the text has a fault, or more than brackets, literals and comments. If that is
    past the first block, `examine` is first called with the start of the block and the depth there.
    """
    array = _Array(rank, prim)
    position, size = start, _FIRST_BLOCK
    while position == start or array.depth:
        length = array.extend(_block(data, position, size))
        if not length:
            if examine and array.depth:
                examine(position, array.depth)
            return None
        position, size = position + length, min(4 * size, _LARGEST_BLOCK)
    return array.value(), position


def _block(data: bytes, start: int, size: int) -> bytes:
    """Up to `size` bytes, with blanks for comments, cut after the last comma if there is one."""
    text = COMMENT.sub(lambda comment: b" " * len(comment[0]), data[start : start + size])
    return text[: text.rfind(b",") + 1] or text


class _Array:
    """What has been read so far. The array itself is at depth 1, and its rows are at depth 2."""

    def __init__(self, rank: int, prim: Primitive) -> None:
        self.rank, self.prim = rank, prim
        self.depth = 0
        self.values: list[NDArray[Any]] = []
        # For each depth of rows: where each ends, and how many items they hold in all.
        self.ends = {depth: [np.zeros(1, np.int64)] for depth in range(rank, 1, -1)}
        self.items = dict.fromkeys(self.ends, 0)

    def extend(self, block: bytes) -> int:
        """Reads as much of a block as is in the array, and gives its length: 0 if it cannot."""
        kinds = np.frombuffer(block.translate(_KINDS), np.uint8)
        brackets = np.flatnonzero(kinds <= _CLOSE)
        opens = kinds[brackets] == _OPEN
        depths = np.cumsum(np.append(self.depth, 2 * opens - 1))  # Before, between and after them.
        if not depths[1:].all():
            count = int((depths[1:] == 0).argmax()) + 1
            kinds = kinds[: brackets[count - 1] + 1]
            opens, depths = opens[:count], depths[: count + 1]
        elif not block.endswith(b","):
            return 0

        tokens = _tokens(kinds)
        if depths.max() > self.rank or not _well_ordered(tokens):
            return 0
        # Words alternate with commas, so the gap between two brackets tells how many it holds.
        edges = np.concatenate([[-1], np.flatnonzero(tokens <= _CLOSE), [len(tokens)]])
        holds_words = np.append(tokens, _COMMA)[edges[:-1] + 1] == _WORD
        words = np.diff(edges) // 2 * holds_words
        count = int(np.count_nonzero(tokens == _WORD))
        if count != words[depths == self.rank].sum():
            return 0
        values = read_words(block[: len(kinds)].translate(_TO_SPACES), count, self.prim)
        if values is None:
            return 0

        self.values.append(values)
        for depth, ends in self.ends.items():
            new = words if depth == self.rank else np.append(opens & (depths[:-1] == depth), 0)
            items = self.items[depth] + np.cumsum(new)
            ends.append(np.compress(~opens & (depths[:-1] == depth), items[:-1]))
            self.items[depth] = items[-1]
        self.depth = int(depths[-1])
        return len(kinds)

    def value(self) -> Any:
        value: Any = np.concatenate(self.values)
        for ends in self.ends.values():
            value = Ragged(np.concatenate(ends), value)
        return value


def _tokens(kinds: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The kind of each token, given that of each byte."""
    starts_token = kinds != _BLANK
    starts_token[1:] &= (kinds[1:] != _WORD) | (kinds[:-1] != _WORD)
    return np.compress(starts_token, kinds)


def _well_ordered(tokens: NDArray[np.uint8]) -> bool:
    """A comma follows an item, and only a comma or `]` does. No block starts just after an item."""
    after_item = np.append(False, (tokens[:-1] == _WORD) | (tokens[:-1] == _CLOSE))
    return bool(((after_item == (tokens == _COMMA)) | (tokens == _CLOSE)).all())
