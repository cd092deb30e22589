"""Generated programs give the same results compiled as interpreted.

DPC_EXAMPLES sets how many are tried for each back end and version.
"""

import os
from random import Random

import generator
import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

import dpc


@settings(
    max_examples=int(os.environ.get("DPC_EXAMPLES", "6")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(seed=st.integers(0, 2**32))
def agrees_with_the_interpreter(backend, version, seed):
    random = Random(f"{backend} {version} {seed}")
    source = generator.program(random, fuel=3)
    note(source)
    reference, compiled = dpc.compile(source, "interp"), dpc.compile(source, backend)
    for _ in range(2):
        args = [generator.argument(random, depth) for depth in range(generator.DEEPEST + 1)]
        note(f"{args = }")
        assert compiled.main(*args).tolist() == reference.main(*args).tolist()


@pytest.mark.parametrize("version", ["", "flat", "thread", "warp", "block"])
def test_generated_programs(backend, version, monkeypatch):
    if backend == "interp":
        pytest.skip("it is the reference")
    monkeypatch.setenv("DPC_VERSION", version)
    agrees_with_the_interpreter(backend, version)
