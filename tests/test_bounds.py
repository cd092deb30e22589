"""Bounds checks that flattening proves, and near misses that it has to keep."""

import pytest

import dpc
from dpc import api, pipeline
from dpc.lang.errors import Source


def source_of(body):
    return f"def main [n] (xs: [n]i64) = {body}"


def has_checks(body):
    program = api.check(Source("test.dp", source_of(body))).elaborate("main")
    return "out of bounds" in pipeline.dump(program, "segmented")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("tabulate n (\\i -> xs[i])", [5, 6, 8]),
        ("tabulate n (\\i -> if i == 0 then 0 else xs[i - 1])", [0, 5, 6]),
        ("tabulate n (\\i -> if i == n - 1 then 0 else xs[i + 1])", [6, 8, 0]),
        (
            "tabulate n (\\i -> if i < 1 || i + 1 >= n then 0 else xs[i - 1] + xs[i + 1])",
            [0, 13, 0],
        ),
        ("tabulate n (\\i -> i64.sum (tabulate i (\\j -> xs[j + 1])))", [0, 6, 14]),
        ("map (\\i -> xs[i]) (filter (!= 1) (iota n))", [5, 8]),
    ],
)
def test_proved(body, expected):
    assert not has_checks(body)
    assert dpc.compile(source_of(body), "sim").main([5, 6, 8]).tolist() == expected


@pytest.mark.parametrize(
    ("body", "index"),
    [
        ("tabulate (n + 1) (\\i -> xs[i])", 3),
        ("tabulate n (\\i -> if i == 1 then 0 else xs[i - 1])", -1),
        ("tabulate n (\\i -> if i == n - 2 then 0 else xs[i + 1])", 3),
        ("tabulate n (\\i -> if i <= n - 1 then xs[i + 1] else 0)", 3),
        ("tabulate n (\\i -> if i < 1 && i + 1 >= n then 0 else xs[i - 1])", -1),
        ("tabulate n (\\i -> if i >= 1 then 0 else xs[i - 1])", -1),
        ("tabulate n (\\i -> i64.sum (tabulate i (\\j -> xs[j + 2])))", 3),
        ("map (\\i -> xs[i]) (filter (!= 1) (map (+ 1) (iota n)))", 3),
    ],
)
def test_kept(body, index):
    with pytest.raises(dpc.RunError, match=f"index {index} is out of bounds"):
        dpc.compile(source_of(body), "sim").main([5, 6, 8])
