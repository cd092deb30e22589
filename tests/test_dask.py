"""`dpc.dask`, in this process and on a cluster of worker processes."""

import os
import signal

import dask
import dask.array
import dask.bag
import dask.dataframe
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, Event, LocalCluster, wait

import dpc

SOURCE = """
entry scaled (rows: [][?]i64) (by: (i64, i64)) : [][?]i64 = map (map (\\x -> x * by.0 + by.1)) rows
entry sums (rows: [][?]i64) = map i64.sum rows
entry total (rows: [][?]i64) = i64.sum (flatten rows)
entry join (a: []i64) (b: []i64) = a ++ b
entry firsts (rows: [][?]i64) = map head rows
"""
ROWS = [[*range(n % 4)] for n in range(10)]
SUMS = [sum(row) for row in ROWS]


@pytest.fixture
def module():
    with dask.config.set(scheduler="synchronous"):
        yield dpc.compile(SOURCE, backend="interp")


@pytest.fixture
def folder(tmp_path):
    """Five row groups in two files."""
    for name, rows in (("0", ROWS[:4]), ("1", ROWS[4:])):
        table = pa.table({"rows": rows, "other": [None] * len(rows)})
        (tmp_path / "set.parquet").mkdir(exist_ok=True)
        pq.write_table(table, tmp_path / f"set.parquet/{name}.parquet", row_group_size=2)
    return tmp_path / "set.parquet"


def test_each_kind_of_data_keeps_its_order(module, folder):
    for data in (
        f"{folder}:rows",
        dask.dataframe.read_parquet(folder)["rows"],
        dask.bag.from_sequence(ROWS, npartitions=3).map(list),
        [ROWS[:3], [], dask.delayed(pa.array)(ROWS[3:])],
    ):
        summed = dpc.dask.map_partitions(module.sums, data, combine=module.join)
        assert summed.compute().tolist() == SUMS
        joined = dpc.dask.map_partitions(module.scaled, data, (1, 0))
        assert joined.compute().tolist() == ROWS
    blocks = dask.array.ones((3, 4), dtype=np.int64, chunks=2)
    assert dpc.dask.map_partitions(module.sums, blocks).compute().tolist() == [4] * 3


def test_faults(module, folder):
    with pytest.raises(TypeError, match="i64 cannot be joined; pass combine="):
        dpc.dask.map_partitions(module.total, [ROWS])
    with pytest.raises(TypeError, match="columns rows, other; choose one"):
        dpc.dask.map_partitions(module.sums, folder)
    with pytest.raises(dpc.RunError, match="in partition 1"):
        dpc.dask.map_partitions(module.firsts, [[[1]], [[]]]).compute()


def test_a_cluster_survives_the_loss_of_a_worker(folder):
    module = dpc.compile(SOURCE, backend="cpu")

    def held_back(rows):
        Event("started").set()
        Event("killed").wait(60)
        return rows

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "memory_limit": 0}
    with LocalCluster(**options, dashboard_address=None) as cluster, Client(cluster) as client:
        first = client.compute(dpc.dask.map_partitions(module.sums, f"{folder}:rows"))
        wait(first, 120)
        [holder] = client.who_has([first])[first.key]
        victim = client.run(os.getpid, workers=[holder])[holder]
        parts = [dask.delayed(held_back)(ROWS[at : at + 5]) for at in (0, 5)]
        second = client.compute(dpc.dask.map_partitions(module.sums, parts, combine=module.join))
        assert Event("started").wait(60)
        # It holds a finished result, and the other job is under way.
        os.kill(victim, signal.SIGKILL)
        Event("killed").set()
        assert second.result(120).tolist() == first.result(120).tolist() == SUMS
        assert victim not in client.run(os.getpid).values()
