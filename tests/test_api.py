"""The Python API, on every back end."""

import inspect
import pickle
import pydoc
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import scipy.sparse

import dpc
from dpc.runtime.select import get_backend

PROGRAMS = Path(__file__).parent.parent / "programs"

SOURCE = """
entry same (xs: []f32) = (xs, xs)
entry same_rows (rows: [][?]i32) = rows
entry zero_first (xs: *[]f32) = xs with [0] = 0
entry at (xs: []f32) (i: i64) = xs[i]
entry pairs (xs: [][?]i32) (ys: [][?]i32) : [][?](i32, i32) = map2 (\\a b -> zip a b) xs ys
entry summary (point: {x: f64, y: f64}) = {far = point.x > 1, both = (point.x, point.y)}
entry digits () = [1i8, 2, 3]
entry seven () = 7u8
"""


@pytest.fixture
def module(backend):
    return dpc.compile(SOURCE, backend=backend)


@pytest.fixture
def device(backend):
    if backend == "interp":
        pytest.skip("the interpreter has no memory of its own")
    return backend


def test_load_and_call_with_a_sparse_matrix(backend):
    matrix = scipy.sparse.random_array((40, 40), density=0.1, rng=0)
    result = dpc.load(PROGRAMS / "spmv.dp", backend=backend).main(matrix)
    np.testing.assert_allclose(result, matrix @ np.arange(1.0, 41), strict=True)


def test_records_tuples_and_scalars(module):
    assert module.summary({"y": 1, "x": 2.5}) == {"far": True, "both": (2.5, 1.0)}
    assert module.seven() == module.seven(()) == 7
    assert type(module.seven()) is np.uint8


def test_ragged_results(module):
    result = module.pairs([[1, 2], []], dpc.Ragged([1, 3, 3], np.array([0, 3, 4])))
    assert result.tolist() == [[(1, 3), (2, 4)], []]
    assert not result.offsets.flags.writeable


def test_results_alias_neither_arguments_nor_each_other(module):
    xs, values = np.ones(4, np.float32), np.ones(4, np.int32)
    first, second = module.same(xs)
    first[:] = 5
    assert xs.tolist() == second.tolist() == [1] * 4
    assert not np.shares_memory(module.same_rows(dpc.Ragged([0, 4], values)).values, values)


def test_changing_a_result_does_not_change_the_next(module):
    module.digits()[:] = 0
    assert module.digits().tolist() == [1, 2, 3]


def test_results_outlive_later_calls_and_their_module(backend):
    count = 2**18 if backend == "cpu" else 4  # Enough to come from the pool.
    source = "entry main (xs: []f32) = map (+ 1) xs"
    main = dpc.compile(source, backend=backend).main
    view = main(np.zeros(count))[1:]
    main(np.ones(count))
    del main
    dpc.compile(source, backend=backend).main(np.ones(count))
    assert (view == 1).all()


def test_updates_leave_arguments_alone(module):
    xs = np.ones(3, np.float32)
    assert module.zero_first(xs).tolist() == [0, 1, 1]
    assert xs.tolist() == [1, 1, 1]


def test_a_call_works_after_one_that_failed(module):
    with pytest.raises(dpc.RunError, match=r"<source>:5:\d+: .*17"):
        module.at([1, 2], 17)
    assert module.at([1, 2], 1) == 2


def test_calls_from_threads(module):
    xs = np.arange(16, dtype=np.float32)
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(lambda i: module.at(xs, i), range(16))] == xs.tolist()


def test_wrong_arguments_name_their_parameter():
    module = dpc.compile(SOURCE, backend="interp")
    with pytest.raises(TypeError, match=r"argument i: expected i64, got 0\.5"):
        module.at([1], 0.5)
    with pytest.raises(ValueError, match=r"argument ys\[1\]\[0\]: 4294967296 does not fit in i32"):
        module.pairs([[], [1]], [[], [2**32]])
    with pytest.raises(TypeError, match=r"expected 2 arguments, got 1, for entry at \(xs: \[\]f32"):
        module.at([1])
    with pytest.raises(AttributeError, match=r"no entry point `main`; the program has .*seven"):
        module.main()


def test_faults_in_loading(tmp_path):
    with pytest.raises(dpc.CompileError, match=r"<source>:1:\d+"):
        dpc.compile("entry main (x: i32) : bool = x", backend="interp")
    with pytest.raises(dpc.CompileError, match=r"cannot read .*absent\.dp"):
        dpc.load(tmp_path / "absent.dp", backend="interp")
    with pytest.raises(ValueError, match="backend must be one of"):
        dpc.compile(SOURCE, backend="opencl")


def test_device_arguments_give_device_results(module, device):
    xs = np.ones(3, np.float32)
    resident = dpc.to_device(xs, device)
    xs[:] = 9
    result = module.zero_first(resident)
    dpc.synchronize(device)
    assert isinstance(result, dpc.DeviceArray)
    dpc.to_host(result)[:] = 9
    assert dpc.to_host(module.zero_first(result)).tolist() == [0, 1, 1]
    assert dpc.to_host(resident).tolist() == [1, 1, 1]


def test_device_results_do_not_alias_host_arguments(module, device):
    values = np.array([3, 4], np.int32)
    resident = dpc.to_device(dpc.Ragged([0, 2, 2], np.array([1, 2], np.int32)), device)
    result = module.pairs(resident, dpc.Ragged([0, 2, 2], values))
    values[:] = 0
    assert dpc.to_host(result).tolist() == [[(1, 3), (2, 4)], []]


def test_shared_offsets_upload_once(module, device, monkeypatch):
    first, second = (dpc.Ragged([0, 1, 3], np.full(3, n, np.int32)) for n in (1, 2))
    assert dpc.to_device(first, device).offsets is not first.offsets
    on_device = dpc.to_device((first, second), device)
    assert on_device[0].offsets is on_device[1].offsets
    uploads, upload = [], get_backend(device).upload
    monkeypatch.setattr(get_backend(device), "upload", lambda xs: uploads.append(xs) or upload(xs))
    module.pairs(first, second)
    assert sum(array is first.offsets for array in uploads) == 1


def test_device_values_are_cast_but_not_moved(module, device):
    result = module.zero_first(dpc.to_device(np.ones(2), device))
    assert (result.dtype, result.tolist()) == (np.float32, [0, 1])
    with pytest.raises(TypeError, match=r"argument rows: .*i32, got an array of float64"):
        module.same_rows(dpc.to_device(np.ones((2, 2)), device))
    with pytest.raises(ValueError, match=f"argument xs: it is on {device}"):
        dpc.compile(SOURCE, backend="interp").same(dpc.to_device(np.ones(2, np.float32), device))


DOCUMENTED = """
-- Not this.
-- | Picks elements.
--
-- Indices count from 0.
-- ==
-- input { [1] [0] }
#[noinline]
entry pick (xs': []f32) (is: []i64) = map (\\i -> xs'[i]) is
entry seven () = 7u8
"""


def test_signatures_and_docstrings():
    module = dpc.compile(DOCUMENTED, backend="interp")
    assert str(inspect.signature(module.pick)) == "(xs_: '[]f32', is_: '[]i64') -> '[]f32'"
    assert module.pick.__doc__ == f"Picks elements.\n\nIndices count from 0.\n\n{module.pick!r}"
    assert module.seven.__doc__ == repr(module.seven)
    assert "Picks elements." in pydoc.render_doc(module.pick)


def test_keyword_arguments():
    pick = dpc.compile(DOCUMENTED, backend="interp").pick
    assert pick(is_=[1], xs_=[3, 4]) == pick([3, 4], is_=[1]) == 4
    with pytest.raises(TypeError, match=r"unexpected keyword argument 'ys'.*for entry pick"):
        pick([3], ys=[0])
    with pytest.raises(TypeError, match="multiple values for argument 'xs_'"):
        pick([3], xs_=[0])


def test_a_pickle_holds_the_imported_files_and_loads_once(tmp_path, monkeypatch):
    for folder in ("project/app", "project/lib"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "project/lib/step.dp").write_text("def step (x: i32) = x + 1")
    (tmp_path / "project/app/m.dp").write_text('import "../lib/step"\nentry main x = step x')
    monkeypatch.chdir(tmp_path / "project/app")
    module = dpc.load("m.dp", backend="interp")
    whole, entry = pickle.dumps(module), pickle.dumps(module.main)
    monkeypatch.chdir(tmp_path)
    shutil.rmtree("project")
    main = pickle.loads(entry)
    assert (main(1), main.backend) == (2, "interp")
    assert main is pickle.loads(whole).main is pickle.loads(pickle.dumps(main))


def test_the_cell_magic(tmp_path, capsys):
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    config = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell(ipython_dir=str(tmp_path), config=config, user_module=ModuleType("m"))
    shell.run_line_magic("load_ext", "dpc")
    shell.run_cell("%%dpc --backend interp\nentry twice (x: i32) = 2 * x")
    shell.run_cell("%%dpc tools --backend interp\nentry half (x: i32) = x / 2")
    assert shell.ev("twice(4), tools.half(4)") == (8, 2)
    assert not shell.run_cell("%%dpc\nentry broken (x: i32) = y").success
    assert "<cell>:2:25: unknown name `y`" in capsys.readouterr().err
