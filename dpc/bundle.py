"""Checks a program from the text of its files, in a process that may not have those files."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from dpc.lang import frontend
from dpc.lang.errors import Source


def check_bundle(sources: tuple[Source, ...]) -> frontend.CheckedProgram:
    """Takes the `sources` of a checked program."""
    if len(sources) == 1:
        return frontend.load(sources[0])
    # The front end reads imports from disk, so the files are laid out again as they were.
    paths = [Path(source.path) for source in sources]
    with TemporaryDirectory(prefix="dpc-") as folder:
        base = Path(folder, *"_" * max(path.parts.count("..") for path in paths))
        copies = [Path(os.path.normpath(base / path.relative_to(path.anchor))) for path in paths]
        for copy, source in zip(copies, sources, strict=True):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(source.text, encoding="utf-8")
        program = frontend.load(Source(str(copies[0]), sources[0].text))
    program.sources = sources  # So that it pickles as the original does.
    return program
