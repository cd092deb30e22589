"""DLPack and the CUDA array interface, in both directions."""

import weakref

import numpy as np
import pyarrow as pa
import pytest

import dpc

SOURCE = """
entry same (xs: []f32) = (xs, xs)
entry twice (xs: [][]f32) = map (map (* 2)) xs
entry digits (xs: []f32) = [1f32, 2, 3]
entry sums (rows: [][?]f32) = map f32.sum rows
"""
MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)
on_cuda = pytest.mark.parametrize("backend", ["cuda"], indirect=True)


class Tensor:
    """Has nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        self.stream = options.get("stream")
        return self.array.__dlpack__(**options)


class OldTensor(Tensor):
    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


class GpuArray:
    """Has nothing but the CUDA array interface. Its elements are still on their way in a stream."""

    def __init__(self, base, view=lambda array: array):
        from pycuda import driver

        self.device, part = dpc.runtime.select.get_backend("cuda"), view(base)
        with self.device.active():
            self.stream, self.memory = driver.Stream(1), driver.mem_alloc(base.nbytes)
            self.source = driver.pagelocked_empty(base.shape, base.dtype)
        self.send(base)
        address = int(self.memory) + part.ctypes.data - base.ctypes.data
        self.__cuda_array_interface__ = {
            **part.__array_interface__,
            "data": (address, False),
            "stream": self.stream.handle,
        }

    def send(self, elements):
        from pycuda import driver

        self.source[:] = elements
        with self.device.active():
            driver.memcpy_htod_async(self.memory, self.source, self.stream)


@pytest.fixture
def module(backend):
    return dpc.compile(SOURCE, backend=backend)


def test_host_tensors_are_not_copied():
    twice = dpc.compile(SOURCE, backend="interp").twice
    assert np.shares_memory(twice.convert(0, Tensor(MATRIX))[0].data, MATRIX)
    assert twice(Tensor(MATRIX.T)).tolist() == (2 * MATRIX.T).tolist()
    with pytest.raises(ValueError, match=r"argument xs: cannot take this Tensor: .*byte order"):
        twice(Tensor(MATRIX.astype(">f4")))


def test_a_lazy_negation_is_carried_out():
    tensor = Tensor(MATRIX)
    tensor.resolve_neg = lambda: Tensor(-MATRIX)
    assert dpc.compile(SOURCE, backend="interp").twice(tensor)[0, 1] == -2


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_writing_to_an_export_changes_only_that_array(module):
    xs = dpc.to_device(np.ones(2, np.float32), "cpu")
    first, second = module.same(xs)
    np.from_dlpack(first)[:] = 5
    third, _ = module.same(first)
    np.from_dlpack(first)[:] = 6
    assert [array.tolist()[0] for array in (xs, first, second, third)] == [1, 6, 1, 5]
    np.from_dlpack(module.digits(xs))[:] = 0
    assert module.digits(xs).tolist() == [1, 2, 3]


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_device_offsets_cannot_be_changed_from_outside(module):
    offsets, values = dpc.to_device((np.array([1, 2, 4]), np.ones(5, np.float32)), "cpu")
    rows = dpc.Ragged(offsets, values)
    np.from_dlpack(offsets)[:] = np.from_dlpack(rows.offsets)[:] = 2**40
    assert module.sums(rows).tolist() == [1, 2]


@on_cuda
@pytest.mark.parametrize(
    "view", [lambda a: a, lambda a: a[1:], lambda a: a.T, lambda a: a[::-1, ::2], lambda a: a[:0]]
)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_gpu_arrays_of_any_layout(module, view, dtype):
    result = module.twice(GpuArray(MATRIX.astype(dtype), view))
    assert isinstance(result, dpc.DeviceArray)
    assert result.tolist() == (2 * view(MATRIX)).tolist()


@on_cuda
def test_gpu_arrays_are_not_copied_and_results_do_not_alias_them(module):
    xs = GpuArray(MATRIX[0])
    assert module.same.convert(0, xs)[0].data.address == int(xs.memory)
    result, _ = module.same(xs)
    rows = dpc.Ragged(GpuArray(np.array([0, 1, 3], np.int32)), xs)
    xs.send(7)
    assert module.sums(rows).tolist() == [7, 14]
    assert result.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="argument xs: it is on cuda"):
        dpc.compile(SOURCE, backend="interp").same(xs)


@on_cuda
@pytest.mark.parametrize("wrap", [Tensor, OldTensor])
def test_gpu_results_are_exported_in_place_and_kept_alive(module, wrap):
    result = module.twice(dpc.to_device(MATRIX))
    address, memory = result.buffer.address, weakref.ref(result.buffer.owner)
    assert result.__cuda_array_interface__["data"] == (address, False)
    tensor = wrap(result)
    assert module.twice(tensor).tolist() == (4 * MATRIX).tolist()
    [leaf] = module.twice.convert(0, tensor)
    assert (leaf.data.address, tensor.stream, tensor.__dlpack_device__()) == (address, 1, (2, 0))
    del result, tensor
    assert memory()
    del leaf
    assert not memory()


def test_another_librarys_array_goes_to_a_device():
    rows = dpc.to_device(pa.array([[1, 2], [], [3]]), "cpu")
    assert isinstance(rows.values, dpc.DeviceArray)
    assert dpc.to_host(rows).tolist() == [[1, 2], [], [3]]


@on_cuda
def test_to_host_waits_for_another_librarys_write(backend):
    theirs = GpuArray(MATRIX[0])
    rows = dpc.Ragged([0, 3], theirs)
    theirs.send(MATRIX[1])
    assert dpc.to_host(rows).tolist() == [[3, 4, 5]]


@pytest.mark.parametrize(
    "take",
    [
        lambda array: dpc.to_device(array, "cpu"),
        lambda array: dpc.Ragged([0, 3], array).values,
        lambda array: dpc.Ragged(array, np.arange(2)).offsets,
        lambda array: dpc.Ragged.from_lists([array]).values,
        lambda array: _same("[][?]i64")([array]).values,
        lambda array: _same("[]i64")(list(array)),
        lambda array: _same("[]{x: i64}")(array.view([("x", np.int64)]))["x"],
    ],
)
def test_a_mask_is_never_dropped(take):
    assert take(np.ma.masked_equal(np.arange(3), 7)).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="masked"):
        take(np.ma.masked_equal(np.arange(3), 1))


def _same(type):
    return dpc.compile(f"entry main (x: {type}) = x", backend="interp").main


def test_large_integers_in_lists_stay_exact():
    hashes = [[1, 2**63 + 1], []]
    assert _same("[][?]u64")(dpc.Ragged.from_lists(hashes)).tolist() == hashes
    assert dpc.Ragged.from_lists([[-1, 2**63 + 1]]).tolist() == [[-1, 2**63 + 1]]


def test_a_list_of_constructors_is_not_exported():
    with pytest.raises(TypeError, match="list of constructors"):
        dpc.Ragged.from_lists([["#none", ("#some", 1)]]).to_arrow()
