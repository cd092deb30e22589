"""The CPU's tiled schedules, reached with small data through tiny tiles, beside the interpreter."""

from dataclasses import replace

import numpy as np
import pytest

import dpc
from dpc import api
from dpc.cpu import launches
from dpc.cpu.target import host_target
from dpc.runtime.cpu import CpuBackend

SOURCE = """
entry sums (rows: [][?]i32) = map i32.sum rows
entry scans (rows: [][?]i32) = map (scan (+) 0) rows
entry gathered (rows: [][?]i32) = let xs = flatten rows in map (i32.sum <-< map (\\i -> xs[i])) rows
entry chained (rows: [][?]i32) =
  map (\\r -> let top = i32.maximum r
             let gaps = map (\\x -> f32.round (f32.sqrt (f32.i32 (top - x)))) r
             in map (+ f32.sum gaps) gaps) rows
entry joined (rows: [][?]i32) = map (\\r -> r ++ [7] ++ map (* 2) r) rows
entry searched (rows: [][?]i32) =
  let xs = flatten rows
  let found = map (\\v -> filter (\\u -> xs[u] % 3 > 0) rows[v]) (reverse (indices rows))
  let places = map i64.i32 (flatten found)
  let marked = scatter (replicate 99 0) places (map (const 5) places)
  in found ++ [marked]
entry product (a: [][]i32) (b: [][]i32) =
  map (\\row -> map (\\column -> i32.sum (map2 (*) row column)) (transpose b)) a
"""


@pytest.fixture(scope="module")
def modules():
    backend = CpuBackend(replace(host_target(), tile_bytes=512))
    with pytest.MonkeyPatch.context() as patch:
        interpreted = dpc.compile(SOURCE, "interp")
        patch.setattr(api, "get_backend", lambda name: backend)
        yield dpc.compile(SOURCE, "cpu"), interpreted


@pytest.mark.parametrize("entry", ["sums", "scans", "gathered", "chained", "joined", "searched"])
def test_rows_of_every_shape_with_streamed_outputs(modules, entry, monkeypatch):
    monkeypatch.setattr(launches, "STREAMED_BYTES", 0)
    random = np.random.default_rng(0)
    lengths = np.concatenate([random.poisson(3, 300), [0] * 300, [700], random.poisson(20, 20)])
    rows = [random.integers(0, 99, n).tolist() for n in lengths]
    found, expected = (getattr(module, entry)(rows).tolist() for module in modules)
    assert found == expected


@pytest.mark.parametrize("shape", [(13, 300, 21), (1, 9, 70), (50, 1, 17)])
def test_products_with_ragged_edges(modules, shape):
    random, (n, m, p) = np.random.default_rng(1), shape
    a, b = random.integers(0, 9, (n, m), np.int32), random.integers(0, 9, (m, p), np.int32)
    assert np.array_equal(modules[0].product(a, b), a @ b)
