"""The arguments of an entry point, from a stream of values or from the command line.

A fault points at the parameter, and says where in the data it lies.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dpc.api import Entry
from dpc.lang.errors import RunError
from dpc.lang.packed import Leaf
from dpc.runtime import files
from dpc.runtime.casting import Misfit
from dpc.runtime.device import Storage
from dpc.runtime.layout import UNIT, Layout
from dpc.runtime.reader import Reader


def from_stream(entry: Entry, reader: Reader) -> list[Leaf[Storage]]:
    leaves = []
    for position in range(len(entry.params)):
        leaves += _argument(entry, position, reader.name, reader.value)
    return leaves


def from_command_line(entry: Entry, words: Sequence[str]) -> list[Leaf[Storage]]:
    """Each word is a literal or a file. One that would be `()` may be left out."""
    wanted = [layout.type != UNIT for layout in entry.params]
    if len(words) == sum(wanted):
        given = iter(words)
        words = [next(given) if is_wanted else "()" for is_wanted in wanted]
    if len(words) != len(wanted):
        raise RunError(entry.wrong_count(len(words)), entry.signature.span)
    leaves = []
    for position, word in enumerate(words):
        if files.names_a_file(word):
            leaves += _argument(entry, position, word, partial(files.read, word))
        else:
            leaves += _argument(entry, position, "the command line", partial(_literal, word))
    return leaves


def _literal(word: str, layout: Layout) -> Any:
    reader = Reader("<argument>", os.fsencode(word))
    try:
        value = reader.value(layout)
        reader.expect_end()
    except RunError:
        if os.path.exists(word):
            hint = "values in Futhark's formats come through standard input"
            raise RunError(f"{word} is not a {files.READABLE} file", hint=hint) from None
        raise
    return value


def _argument(
    entry: Entry, position: int, origin: str, read: Callable[[Layout], Any]
) -> list[Leaf[Storage]]:
    param = entry.signature.params[position]
    try:
        return entry.convert(position, read(entry.params[position]))
    except Misfit as misfit:
        cause = f"in {origin}, {misfit.message(param.name)}"
    except RunError as error:
        cause = str(error)
    headline = RunError(f"bad argument for `{param.name}`, of type {param.type}", param.span)
    raise RunError(f"{headline}\n{cause}")
