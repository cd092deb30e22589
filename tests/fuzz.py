"""Coverage-guided fuzzing of what reads the user's files. It needs `pip install atheris`.

    python tests/fuzz.py source|text|binary [-max_total_time=600] [other libFuzzer options]

A finding is any exception but a report of bad input, a run of over 10 seconds, or over 6 GB. It is
saved in the working folder, and runs again by itself if its file is given as an option. Atheris
leaks the result of each comparison of arrays, which comes to about 4 GB in ten minutes.
"""

import re
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["dpc", "parsimonious"]):
    from dpc.lang import frontend
    from dpc.lang.errors import CompileError, RunError, Source
    from dpc.lang.syntax.parser import parse_file
    from dpc.runtime import bulk, reader, writer
    from dpc.runtime.arguments import to_leaves
    from dpc.runtime.casting import Misfit

from test_values import BOOL, F32, F64, I8, I32, U8, U64, array, encode, normal, record

from dpc.lang.prims import Half, Prim
from dpc.lang.signature import SumOf
from dpc.runtime.layout import Layout

PROGRAMS = sorted(Path(__file__).parent.parent.glob("programs/*.dp"))
CHOICE = SumOf((("#a", (I32,)), ("#b", ()), ("#c", (array("?", F32), I8))))
ELEMENTS = [BOOL, U8, I32, Prim.I64, U64, Half.F16, F32, F64, CHOICE, record(), record(I32, F64)]
ELEMENTS.append(record(id=I32, hits=array("?", F32)))
# The first byte of an input for a reader chooses among these.
TYPES = [array(dims, e) for dims in ("", ".", "..", ".?", ".??", ".?.", "..?") for e in ELEMENTS]
# Short inputs then take the paths of long ones.
bulk._FIRST_BLOCK, bulk._LARGEST_BLOCK, writer._BLOCK = 16, 64, 8


def fuzz_source(data):
    source = Source("fuzz.dp", data.decode(errors="replace"))
    try:
        with frontend._compiling(source):
            parse_file(source)
    except CompileError as error:
        str(error)


def read(data, type, in_bulk=True):
    """The first value, or else the message of its fault."""
    reader._SHORT = 0 if in_bulk else len(data)
    try:
        value = reader.Reader("fuzz", data).value(Layout(type))
        to_leaves(value, Layout(type))
    except (RunError, Misfit) as error:
        return None, str(error)
    return normal(value, type), None


def fuzz_values(data):
    """Reading in bulk agrees with reading by tokens, and what is printed reads back."""
    if not data:
        return
    type = TYPES[data[0] % len(TYPES)]
    value, fault = read(data[1:], type)
    by_tokens, token_fault = read(data[1:], type, in_bulk=False)
    assert (fault is None) == (token_fault is None), (fault, token_fault)
    if fault is None:
        assert encode(value) == encode(by_tokens)
        if not re.search(rb"empty|b\x02", data):  # Those can claim rows that take years to print.
            text = writer.show(value, Layout(type))
            assert writer.show(read(text.encode(), type)[0], Layout(type)) == text


def source_seeds():
    return [path.read_bytes() for path in PROGRAMS]


def typed_values():
    """The values in the programs' test blocks, with the index of each type that they suit."""
    blocks = (re.findall(rb"put \{ (.{1,80}?) \}", program) for program in source_seeds())
    extras = [b"[#a 1, #b, #c [1.5] (-1)]", b'"a\\n"', b"[{id = 0x1, hits = [f32.nan]}]", b"[()]"]
    texts = [text for block in blocks for text in block[:1]] + extras + [b"[empty([0][2]i32)]"]
    for text in texts:
        for index, type in enumerate(TYPES):
            value, fault = read(text, type)
            if fault is None:
                yield bytes([index]), text, value


def text_seeds():
    return [index + text for index, text, _ in typed_values()]


def binary_seeds():
    return [index + encode(value) for index, _, value in typed_values()]


TARGETS = {
    "source": (fuzz_source, source_seeds),
    "text": (fuzz_values, text_seeds),
    "binary": (fuzz_values, binary_seeds),
}


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(__doc__)
    (target, seeds), options = TARGETS[sys.argv[1]], sys.argv[2:]
    with tempfile.TemporaryDirectory() as corpus:
        if all(option.startswith("-") for option in options):
            for number, seed in enumerate(seeds()):
                Path(corpus, str(number)).write_bytes(seed)
            options.append(corpus)
        atheris.Setup([sys.argv[0], "-timeout=10", "-rss_limit_mb=6144", *options], target)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
