"""What programs mean, on the interpreter; and the core IR that they elaborate to."""

import re
from pathlib import Path

import numpy as np
import pytest

import dpc
from dpc import testing
from dpc.lang import checker, core, frontend, traverse
from dpc.lang.elaborate import calls
from dpc.lang.errors import Source

DOCS = Path(__file__).parents[1] / "docs" / "language.md"


def elaborate(text):
    program = frontend.load(Source("test.dp", text)).elaborate("main")
    checker.check(program)
    return program


def plain(value):
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def run(text, *args):
    elaborate(text)
    return plain(dpc.compile(text, backend="interp").main(*args))


def nodes(text, kind):
    stmts = traverse.walk(elaborate(text).main.body.stmts)
    return [stmt.exp for stmt in stmts if isinstance(stmt.exp, kind)]


ROWS = [[1, 2, 3], [], [4]]

EXPRESSIONS = [
    ("(-7 / 2, -7 % 2, -7 // 2, -7 %% 2, 2 ** 10)", (-4, 1, -3, -1, 1024)),
    ("(u32.i8 (-1), i32.i8 (-1), i32.f32 f32.nan, u8.i32 257)", (255, -1, 0, 1)),
    ("(u8.f32 (-3.5), u64.f64 (-1), u64.f64 1e19, u8.f32 (-f32.inf))", (253, 2**64 - 1, 1e19, 0)),
    ("(200u8 >> 1, 200 u8.>> 1, -8i8 >>> 1, 0xffi8)", (100, 228, 124, -1)),
    ("(f32.to_bits 1, f64.get_bit 63 (-1), i16.set_bit 2 1 1)", (0x3F800000, 1, 5)),
    ("false && 1 / 0 == 0 || true", True),
    ("(1..3...8, 5..>2, 0..<0, 3..2...1)", ([1, 3, 5, 7], [5, 4, 3], [], [3, 2, 1])),
    ("length (-100i8...100)", 201),
    ("let xs = iota 6 in (xs[1:5:2], xs[::-2], xs[4:1:-1])", ([1, 3], [5, 3, 1], [4, 3, 2])),
    ("[[1, 2], [3, 4]][:, 1]", [2, 4]),
    ("replicate 2 [0, 0, 0] with [:, 1:] = [[1, 2], [3, 4]]", [[0, 1, 2], [0, 3, 4]]),
    ("let rs = [{a = 1, b = [2]}] with [0].b[0] = 5 in (rs[0].a, rs[0].b)", (1, [5])),
    ("(rotate (-1) [1, 2, 3], exscan (+) 0 [1, 2, 3])", ([3, 1, 2], [0, 1, 3])),
    ("partition2 (< 2) (< 4) [4, 3, 1, 0]", ([1, 0], [3], [4])),
    ("hist (+) 0 3 [0, 2, 2, 7] [1, 2, 3, 4]", [1, 0, 5]),
    ("scatter_2d [[0, 0]] [(0, 1), (1, 0)] [5, 6]", [[0, 5]]),
    ("flatmap' iota [2, 0, 1]", ([2, 0, 1], [True, False, True], [0, 2, 2], [0, 1, 0])),
    ("foldr (-) 0 [1, 2, 3]", 2),
    ("(\"hé\\n\", 'a')", ([104, 195, 169, 10], 97)),
    ("([(1, [2])] == [(1, [2])], iota 1 != filter (> 0) (iota 1))", (True, True)),
    ("[] == []", True),
    ("let (+) a b = a * b in (2 + 3, 2 intrinsics.+ 3)", (6, 5)),
    ("map (1 /) [-0, -0f32, -0.0, 0]", [-np.inf, -np.inf, -np.inf, np.inf]),
    ("[(1, true), (-2, false), (3, true)]", ([1, -2, 3], [True, False, True])),
    (str([[n, -1] for n in range(20)]), [[n, -1] for n in range(20)]),
    (str([[n] * (n % 3) for n in range(20)]), [[n] * (n % 3) for n in range(20)]),
    # Sizes flow from types into values.
    ("map2 (+) (rep 1) (filter (> 0) [1, 0, 2])", [2, 3]),
    ("let k = 2 * 3 in unflatten (iota k)", [[0, 1, 2], [3, 4, 5]]),
    ("[[1, 2], [3, 4]] |> flatten |> reverse |> unflatten", [[4, 3], [2, 1]]),
    ("split (reverse ([1] ++ [2, 3]))", ([3], [2, 1])),
    ("length (transpose (map (\\_ -> iota (1 + 2)) (iota 0)))", 3),
    ("let [n] (_: [n]i32) = filter (> 1) [1, 2, 3] in n", 2),
    # Ragged values.
    ("[[1, 2], [3]]", [[1, 2], [3]]),
    ("map (\\n -> map iota (iota n)) [0, 3]", [[], [[], [0], [0, 1]]]),
    ("[[1, 2]] ++ [[3], [4, 5]] ++ [[6]]", [[1, 2], [3], [4, 5], [6]]),
    ("reduce (++) [] [[1], [2, 3], []]", [1, 2, 3]),
    ("scan (++) [] [[1], [2, 3]]", [[1], [1, 2, 3]]),
    ("hist (++) [] 2 [1, 1] [[7], []]", [[], [7]]),
    ("spread 2 [] [1, 5] [[1, 2], [3]]", [[], [1, 2]]),
    ("[[1], [2, 3]] with [0] = [4, 5, 6] with [1, 1] = 7", [[4, 5, 6], [2, 7]]),
    ("[[1, 2], [3, 4, 5]] with [::-1, 1] = [7, 8]", [[1, 8], [3, 7, 5]]),
    ("[[1, 2], [3, 4, 5]] with [:, 1:] = [[7], [8, 9]]", [[1, 7], [3, 8, 9]]),
    ("[[[1], [2, 3]], [[4]]] with [0, :, 0] = [7, 8]", [[[7], [8, 3]], [[4]]]),
    ("[[1, 2], [3, 4, 5]][:, 1:]", [[2], [4, 5]]),
    ("if length [1] > 0 then [[1]] else [[1], [2, 3]]", [[1]]),
    ("loop rows = [] for i < 3 do rows ++ [iota i]", [[], [0], [0, 1]]),
    ("loop rows = [[0]] for i < 2 do [[i], [i, i]] ++ rows[:1]", [[1], [1, 1], [0]]),
    ("map (\\r -> map2 (+) r (rep 1)) [[1], [2, 3]]", [[2], [3, 4]]),
    ("transpose (map (\\n -> iota (n % 2 + 1)) [1, 3])", [[0, 0], [1, 1]]),
]


@pytest.mark.parametrize(("text", "expected"), EXPRESSIONS)
def test_expression(text, expected):
    assert run(f"def main = {text}") == expected


PROGRAMS = {
    "unannotated definitions take ragged rows": (
        "def sums rows = map i32.sum rows\ndef main (rows: [][?]i32) = sums rows",
        [ROWS],
        [6, 0, 4],
    ),
    "size parameters are taken for each row": (
        "def f [n] (_: [n]i32) = n\ndef main (rows: [][?]i32) = map f rows",
        [ROWS],
        [3, 0, 1],
    ),
    "branches do not tie the sizes of parameters": (
        "def pick c xs ys = if c then reverse xs else reverse ys\n"
        "def main (c: bool) = pick c [1] [2, 3]",
        [False],
        [3, 2],
    ),
    "a literal's rows do not tie the sizes of parameters": (
        "def both (xs: []i32) (ys: []i32) = [xs, ys]\ndef main = both [1] [2, 3]",
        [],
        [[1], [2, 3]],
    ),
    "recursion captures constants and closures": (
        "def table = map (* 10) (iota 5)\n"
        "def total (f: i64 -> i64) (n: i64) : i64 =\n"
        "  if n < 0 then 0 else f table[n] + total f (n - 1)\n"
        "def main (k: i64) = (total (+ k) 2, total (* k) 1)",
        [2],
        (36, 20),
    ),
    "a recursive result may be ragged": (
        "def stairs n : [][?]i64 = if n == 0 then [] else stairs (n - 1) ++ [iota n]\n"
        "def main (n: i64) = stairs n",
        [3],
        [[0], [0, 1], [0, 1, 2]],
    ),
    "a recursive result can become ragged": (
        "def pairs n = if n == 0 then [[0]] else [flatten (pairs (n - 1)), [n]]\n"
        "def main (n: i32) = pairs n",
        [2],
        [[0, 1], [2]],
    ),
    "a constant that recursion computes is used in recursion": (
        "def fact (n: i32) : i32 = if n == 0 then 1 else n * fact (n - 1)\ndef six = fact 3\n"
        "def times (n: i32) : i32 = if n == 0 then 0 else six + times (n - 1)\n"
        "def main (n: i32) = times n",
        [2],
        12,
    ),
    "a recursive function is specialised for each type": (
        "def rev [n] 't (xs: [n]t) : []t = if n == 0 then [] else rev (tail xs) ++ [head xs]\n"
        "def main (rows: [][?]i32) = (rev rows, rev [true, false])",
        [ROWS],
        (ROWS[::-1], [False, True]),
    ),
    "a recursive call has sizes of its own": (
        "def pad [n] (k: i64) : [n]i64 =\n"
        "  if n == 0 then rep 0 else sized n ([k] ++ (pad (k + 1) : [n - 1]i64))\n"
        "def main (n: i64) : [n]i64 = pad 5",
        [3],
        [5, 6, 7],
    ),
    "a function that cannot be calling itself calls the one that it shadows": (
        "module pair = { def (a: i32, b: i32) + (c, d) : (i32, i32) = (a + c, b + d) }\n"
        "def main = (1, 2) pair.+ (3, 4)",
        [],
        (4, 6),
    ),
    "sum types hold arrays": (
        "type shape = #dot | #line ([2]i32) | #box i32 i32\n"
        "def size (s: shape) = match s case #dot -> 0 case #box 0 _ -> -1\n"
        "  case #line ends -> ends[1] - ends[0] case #box w h -> w * h\n"
        "def main = (map size [#dot, #line [1, 4], #box 0 1, #box 2 3], #dot == (#dot : shape))",
        [],
        ([0, 3, -1, 6], True),
    ),
    "parametric modules take the prelude's": (
        "module norm (R: real) = { def of xs = R.(sqrt (sum (map (\\x -> x * x) xs))) }\n"
        "module single = norm f32\nmodule double = norm f64\n"
        "def main = (single.of [3, 4], double.of [5, 12])",
        [],
        (5.0, 13.0),
    ),
    "a parametric module keeps the scope of its definition": (
        "def k = 1\nmodule add (P: {val x : i32}) = { def y = P.x + k }\n"
        "open { def k = 100 }\nmodule m = add { def x = k }\ndef main = m.y",
        [],
        101,
    ),
    "the library of segments": (
        'import "segmented"\ndef main (ns: []i64) =\n'
        "  (prefix_sum ns, segiota ns, repiota ns, offsets ns, lengths (segments ns [7, 8, 9]))",
        [[2, 0, 1]],
        ([2, 2, 3], [0, 1, 0], [0, 0, 2], [0, 2, 2], [2, 0, 1]),
    ),
}


@pytest.mark.parametrize(("text", "args", "expected"), PROGRAMS.values(), ids=PROGRAMS)
def test_program(text, args, expected):
    assert run(text, *args) == expected


@pytest.mark.parametrize(
    ("text", "type"),
    [
        ("(ns: []i64) = map iota ns", "[][?]i64"),
        ("(ns: []i64) (m: i64) = map (\\_ -> iota (m / 2 + 1)) ns", "[][]i64"),
        ("(ns: []i64) = map (\\_ -> let k = i64.sum ns in iota k) ns", "[][]i64"),
        ("(ns: []i64) = map (\\_ -> filter (> 0) ns) ns", "[][?]i64"),
        ("(ns: []i64) = map (\\n -> replicate n [n, n]) ns", "[][?][]i64"),
        ("(xs: []i64) (ys: []i64) = [xs, ys]", "[][]i64"),
        ("[n] [m] (xs: [n]i64) (ys: [m]i64) = [xs, ys]", "[][?]i64"),
        ("(xs: [][]i64) : [][?]i64 = xs", "[][?]i64"),
        ("(xs: [][?]i64) : [][]i64 = xs", "[][]i64"),
        ("(xs: [][?]i64) = map (map (+ 1)) xs", "[][?]i64"),
        ("(xs: [][]i64) = map (\\r -> loop r for _ < r[0] do reverse r) xs", "[][]i64"),
        ("(xs: [][]i64) = map (\\r -> loop r for _ < r[0] do r ++ r) xs", "[][?]i64"),
    ],
)
def test_raggedness_of_a_result(text, type):
    text = f"def main {text}"
    signature = frontend.load(Source("test.dp", text)).entries["main"]
    assert str(signature.result) == type
    assert signature.result == elaborate(text).signature.result


def test_an_empty_map_keeps_its_row_size_and_adds_no_error():
    module = dpc.compile("def main (n: i64) m = map (\\_ -> iota (12 / m)) (iota n)", "interp")
    assert module.main(0, 4).shape == (0, 3)
    assert len(module.main(0, 0)) == len(module.main(0, -4)) == 0


@pytest.mark.parametrize(
    ("text", "args", "message"),
    [
        ("(xs: []i32) = xs[3]", [[1]], "index 3 is out of bounds for an array of size 1"),
        ("(xs: []i32) = xs[1:0]", [[1]], r"slice \[1:0\] is not valid for an array of size 1"),
        ("(xs: []i32) = head xs", [[]], "index 0"),
        ("(n: i64) = replicate n 0", [-2], "negative size -2"),
        ("(n: i32) = 1 % n", [0], "division by zero"),
        ("(n: i32) = 2 ** n", [-1], "negative power -1"),
        ("(n: i32) = 2...n", [1], r"range 2\.\.\.1"),
        ("(n: i32) = length (assert (n > 0) [n])", [0], "assertion failed: .*n > 0"),
        ("(xs: []i32) (ys: []i32) = map2 (+) xs ys", [[1], [1, 2]], "size 1, but it has size 2"),
        ("[n] (_: [n]i32) (_: [n]i32) = 0", [[1], [1, 2]], "size 1, but it has size 2"),
        ("(rows: [][?]i32) = transpose rows", [ROWS], r"row 1 has size 0, not 3.*\[\?\]"),
        ("(n: i64) = (unflatten (iota (n * n)))[1, 1]", [1 << 32], "cannot cut 0 elements"),
        ("(rows: [][?]i32) = rows with [:, 0] = [1, 2, 3]", [ROWS], "index 0 .* of size 0"),
        ("(n: i32) : i32 = ??? n", [1], r"\?\?\?"),
    ],
)
def test_run_time_error(text, args, message):
    with pytest.raises(dpc.RunError, match=message) as caught:
        run(f"def main {text}", *args)
    assert caught.value.span.source.text.startswith("def main")


def test_an_error_in_the_library_points_at_the_innermost_call():
    text = 'import "segmented"\ndef cut ns = segments ns [1, 2]\ndef main (ns: []i64) = cut ns'
    with pytest.raises(dpc.RunError, match="add up to 3") as caught:
        run(text, [2, 1])
    assert (caught.value.span.line, caught.value.span.column) == (2, 14)


@pytest.mark.parametrize(("args", "line"), [((5, 0), 3), ((0, 5), 4)])
@pytest.mark.parametrize("function", ["pick", "walk"])
def test_an_error_in_a_package_shows_the_call_too(tmp_path, backend, function, args, line):
    folder = tmp_path / "lib" / "github.com" / "é x"
    for name, text in {
        "a/a.fut": 'import "../b/b"\ndef pick i = at [1, 2] i\n'
        "def walk (i: i64) : i32 = if i > 2 then walk (i - 1) else pick i",
        "b/b.fut": "\ufeffdef at (xs: []i32) (i: i64) = xs[i] -- ñ\r\n",
    }.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_bytes(text.encode())
    main = tmp_path / "main.dp"
    text = f'import "lib/github.com/é x/a/a"\ndef main i j =\n  {function} i +\n  {function} j'
    main.write_bytes(text.encode())
    with pytest.raises(dpc.RunError, match=r"b\.fut:1:31: index") as caught:
        dpc.load(main, backend).main(*args)
    assert f"main.dp:{line}:3: note: called from here\n    {function} " in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "[n] (xs: [n]f32) = map2 (+) xs (map f32.i64 (iota n))",
        "[n] (xs: [n]f32) (ys: []f32) = zip (xs ++ ys) (ys ++ xs)",
        "(xs: []f32) (i: i64) = #[unsafe] (xs[i], xs[i:], iota i, 1 / i)",
        "(xs: []i32) = loop xs for _ < 9 do map2 (+) xs (reverse xs)",
    ],
)
def test_no_check_is_emitted_where_none_is_needed(text):
    checks = nodes(f"def main {text}", core.Check)
    assert [check for check in checks if " elements are too many" not in check.message] == []


def test_zip_and_copy_emit_nothing():
    text = "def main (xs: []i32) = unzip (zip xs (copy xs))"
    assert [type(exp) for exp in nodes(text, core.Exp)] == [core.Size]


def test_updates_and_commutative_operators_are_marked():
    (update,) = nodes("def main (a: [][]i32) = a with [0, 1] = 2", core.Scatter)
    assert (update.distinct, update.depth, update.count.value) == (True, 2, 1)
    reductions = nodes("def main xs = (f32.sum xs, reduce (+) 0 xs)", core.Reduce)
    assert [reduction.monoid.commutative for reduction in reductions] == [True, False]


@pytest.mark.parametrize("attributes", ["#[other] #[sequential]", "#[sequential] #[other]"])
def test_an_unknown_attribute_hides_no_other(attributes):
    program = elaborate(f"def main (xs: []i32) = {attributes} map (+ 1) xs")
    assert [stmt.attribute for stmt in program.main.body.stmts if stmt.attribute] == ["sequential"]


def test_the_attributes_are_those_of_the_manual():
    rows = re.findall(r"(?m)^\| `#\[.*", DOCS.read_text(encoding="utf-8"))
    assert set(re.findall(r"`#\[(.*?)\]`", "\n".join(rows))) == core.ATTRIBUTES


def chain(first, step, length):
    """Functions f0, f1 and so on, in whose `step` g stands for the one before."""
    steps = (f"def f{n + 1} {step.replace('g', f'f{n}')}\n" for n in range(length))
    return f"def f0 {first}\n{''.join(steps)}"


def depth_of(body):
    inner = [nested for stmt in body.stmts for nested in traverse.nested(stmt.exp)]
    return 1 + max((depth_of(code.body) for code in inner), default=0)


@pytest.mark.parametrize(
    ("first", "step", "use", "expected"),
    [
        ("(x: i32) = x + 1", "x = g (g x)", "f# x", 2**8),
        ("(x: i32) = x", "x = if x > 0 then g (x - 1) + 2 else g x", "(map f# [x + 3])[0]", 6),
        ("(xs: []i32) = map (+ 1) xs", "xs = g (g xs)", "(f# [x])[0]", 2**8),
        ("h (x: i32) : i32 = h x", "h x = g h (g h x)", "f# (+ x + 1) x", 2**8),
    ],
    ids=["scalars", "branches", "arrays", "function arguments"],
)
def test_functions_that_double_in_size_are_called(first, step, use, expected, monkeypatch):
    monkeypatch.setattr(calls, "INLINE_LIMIT", 200)  # The same growth, from a smaller start.

    def text(length):
        return chain(first, step, length) + f"def main (x: i32) = {use.replace('#', str(length))}"

    def size(length):
        program = elaborate(text(length))
        bodies = [program.main.body, *(f.code.body for f in program.functions.values())]
        assert max(map(depth_of, bodies)) < 25
        return sum(len(list(traverse.walk(body.stmts))) for body in bodies)

    assert size(200) - size(100) < 100 * 12
    assert dpc.compile(text(8), "cpu").main(0) == expected


def test_floats_are_rounded_to_their_type():
    assert run("def main = (0.1f32, f32.pi, 0x1.8p1)") == (np.float32(0.1), np.float32(np.pi), 3.0)


EXAMPLES = re.findall(r"```futhark\n(.*?)```", DOCS.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("text", EXAMPLES, ids=range(len(EXAMPLES)))
def test_documented_example(text, tmp_path):
    path = tmp_path / "example.dp"
    path.write_text(text, encoding="utf-8")
    assert "-- input" in text
    assert testing.run_paths([path], "interp")
