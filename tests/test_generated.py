"""Generated programs give the same results compiled as interpreted.

DPC_EXAMPLES sets how many are tried on each back end.
"""

import os
from random import Random

import generator
import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

import dpc


@settings(
    max_examples=int(os.environ.get("DPC_EXAMPLES", "20")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(seed=st.integers(0, 2**32))
def agrees_with_the_interpreter(backend, seed):
    random = Random(seed)
    source = generator.program(random, fuel=3)
    note(source)
    reference, compiled = dpc.compile(source, "interp"), dpc.compile(source, backend)
    for _ in range(2):
        args = [generator.argument(random, depth) for depth in range(generator.DEEPEST + 1)]
        note(f"{args = }")
        assert compiled.main(*args).tolist() == reference.main(*args).tolist()


def test_generated_programs(backend):
    if backend == "interp":
        pytest.skip("it is the reference")
    agrees_with_the_interpreter(backend)
