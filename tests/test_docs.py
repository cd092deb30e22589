"""The Python examples of the manual, each page in a folder with its programs."""

import doctest
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import dpc

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/python.md"])
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DPC_BACKEND", "interp")
    for text, name in re.findall(
        r"```futhark\n(-- (\S+)\n.*?)```", (ROOT / page).read_text(), re.S
    ):
        Path(name).write_text(text)
    outcome = doctest.testfile(str(ROOT / page), False, optionflags=doctest.ELLIPSIS)
    assert outcome.attempted and not outcome.failed


def test_the_program_in_the_readme():
    [text] = re.findall(r"```futhark\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    module = dpc.compile(text, "interp")
    result = module.main({"id": [70, 5, 70, 70], "score": [3, 4, 2, 1]})
    assert (result["id"].tolist(), result["least"].tolist()) == ([5, 70], [[4], [1, 2]])
    matrix = scipy.sparse.csr_array([[0, 1], [0.25, 0.75]])
    np.testing.assert_allclose(module.spread(matrix, 2), [0.5, 0.5] @ matrix @ matrix)
