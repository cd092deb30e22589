"""Inferred types, the module system, imports, and the library's own types."""

import cProfile
import pstats
import re
import shutil

import pytest

from dpc.lang import frontend
from dpc.lang.errors import CompileError, Source, Span
from dpc.lang.prims import Prim
from dpc.lang.syntax.tree import Import, Name
from dpc.lang.types.imports import Importer
from dpc.lang.types.library import FOLDER, Library, _source
from dpc.lang.types.scope import Space
from dpc.lang.types.show import show

NOWHERE = Span(Source("test.dp", ""), 0, 0)


def load(text):
    return frontend.load(Source("test.dp", text))


def type_of_f(text):
    module = Importer().check(Source("test.dp", text))
    return show(module.find(Space.TERM, Name(NOWHERE, "f")).scheme.type)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("def f x = (x + 1, 2.0)", "i32 -> (i32, f64)"),
        ("def f x = x.a + f32.abs (x : {a: f32}).a", "{a: f32} -> f32"),
        ("def f n = iota (n + 1)", "(n: i64) -> [n + 1]i64"),
        ("def f n = let m = 2 * n in iota m", "(n: i64) -> [2 * n]i64"),
        ("def f n = iota (i64.i32 n)", "(n: i32) -> [i64.i32 n]i64"),
        ("def f [n] (xs: [n][3]u8) = flatten xs", "[n][3]u8 -> [n * 3]u8"),
        ("def f [n] (xs: [n][?]u8) = flatten xs", "[n][?]u8 -> []u8"),
        ("def f [n] (xs: [n]i64) = map iota xs", "[n]i64 -> [n][?]i64"),
        ("def f [n] (xs: [n][?]u8) = map reverse xs", "[n][?]u8 -> [n][?]u8"),
        ("def f c = if c then [[1]] else [[2], [3]]", "bool -> [][1]i32"),
        ("def f = [[1], [2, 3]]", "[2][?]i32"),
        ("def f = loop xs = [[1]] for _ < 3 do xs ++ xs", "[][1]i32"),
        ("def f = let twice x = (x, x) in (twice 1, twice true).1", "(bool, bool)"),
        ("type point = {x: f32}\ndef f (p: point) = [p]", "point -> [1]point"),
        ("def f x = match x case #on -> 1 case #off -> 0", "#on | #off -> i32"),
    ],
)
def test_inferred_type(text, expected):
    assert type_of_f(text) == expected


COUNTER = "module type counter = { type t val zero : t val next : t -> t }\n"
INTEGERS = "{ type t = i32 def zero = 0 def next x = x + 1 def hidden = 1 }\n"


def test_ascription_hides_types_unless_they_are_refined():
    use = "def f = c.next 1"
    assert type_of_f(f"{COUNTER}module c : counter with t = i32 = {INTEGERS}{use}") == "c.t"
    with pytest.raises(CompileError, match=r"should be `c\.t`"):
        load(f"{COUNTER}module c : counter = {INTEGERS}{use}")


def test_a_type_that_is_included_twice_can_be_refined():
    both = "module type both = { type t val one : t include counter with t = t }\n"
    text = f"{COUNTER}{both}module c : both with t = i32 = {{ open {INTEGERS} def one = 1 }}"
    assert type_of_f(text + "def f = i32.abs (c.next c.one)") == "i32"


def test_a_parameter_is_abstract_inside_and_known_outside():
    functor = "module twice (C: counter) = { def two = C.next (C.next C.zero) }\n"
    text = f"{COUNTER}{functor}module m = twice {INTEGERS}def f = i32.abs m.two"
    assert type_of_f(text) == "i32"
    with pytest.raises(CompileError, match="unknown name `hidden`"):
        load(text.replace("C.zero", "C.hidden"))


def test_each_application_makes_new_abstract_types():
    text = f"{COUNTER}module new (U: {{}}) : counter = {INTEGERS}module a = new {{}}\n"
    assert type_of_f(text + "def f = a.next a.zero") == "a.t"
    with pytest.raises(CompileError, match=r"argument 1 of `a\.next`"):
        load(text + "module b = new {}\ndef f = a.next b.zero")


def test_imports_are_found_beside_the_importing_file(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "a.fut").write_text('open import "b"\nlocal def secret = 1\nentry e = 1')
    (tmp_path / "lib" / "b.dp").write_text("def answer = 42u8")
    main = str(tmp_path / "main.dp")
    program = frontend.load(Source(main, 'import "lib/a"\ndef main = answer'))
    assert {name: entry.result for name, entry in program.entries.items()} == {"main": Prim.U8}
    assert len(program.imports) == 2
    with pytest.raises(CompileError, match="unknown name `secret`"):
        frontend.load(Source(main, 'import "lib/a"\ndef main = secret'))
    (tmp_path / "lib" / "b.dp").write_text('import "a"')
    with pytest.raises(CompileError, match=r"b\.dp:1:1: `a` imports itself"):
        frontend.load(Source(main, 'import "lib/a"'))


def test_a_library_may_import_and_open_others(tmp_path, monkeypatch):
    shutil.copytree(FOLDER / "prelude", tmp_path / "prelude")
    (tmp_path / "first.dp").write_text("def one = 1u8")
    (tmp_path / "second.dp").write_text('import "first"\ndef two = one + one')
    (tmp_path / "third.dp").write_text('open import "second"\nlocal open u8\ndef most = max two 3')
    monkeypatch.setattr("dpc.lang.types.library.FOLDER", tmp_path)
    monkeypatch.setattr("dpc.lang.types.library._source", _source.__wrapped__)
    assert type_of_f('import "third"\ndef f = (two, most)') == "(u8, u8)"
    for hidden in ("one", "max"):
        with pytest.raises(CompileError, match=f"unknown name `{hidden}`"):
            load(f'import "third"\ndef f = {hidden}')


def test_a_type_parameter_that_stands_for_nothing_is_no_polymorphism():
    text = "type id 'a = i64\ndef same 'a (x: id a) = x\ndef main = same"
    assert load(text).entries["main"].result is Prim.I64


def test_an_abstract_type_cannot_hide_a_function_from_an_entry_point():
    with pytest.raises(CompileError, match="cannot take or give a function"):
        load("module m : {type^ t} = {type^ t = {f: i32 -> i32}}\ndef main (_: m.t) = 1")


def test_checking_takes_steps_in_proportion_to_the_program():
    unit = "module f# (C: counter) = { def two = C.next (C.next C.zero) }\nmodule m# = f# "
    unit += INTEGERS + "def g# xs = map (+ m#.two) xs\n"

    def calls(count):
        text = COUNTER + "".join(unit.replace("#", str(n)) for n in range(count))
        with cProfile.Profile() as profile:
            load(text)
        return pstats.Stats(profile).total_calls

    calls(1)  # Parses the prelude.
    assert calls(60) < 10.2 * calls(6)


def test_the_numeric_modules_have_their_module_types():
    kinds = {
        "bool": "from_prim",
        "i8": "integral",
        "u64": "integral",
        "f16": "float",
        "f32": "float",
    }
    text = "".join(f"module {t}' : {kind} with t = {t} = {t}\n" for t, kind in kinds.items())
    assert type_of_f(text + "def f = f32.abs (f32'.sum [f32'.i8 1])") == "f32"


@pytest.mark.parametrize("path", sorted(FOLDER.rglob("*.dp")), ids=lambda path: path.stem)
def test_every_library_definition_is_indexed_and_well_typed(path):
    library = Library()
    if path.parent == FOLDER:
        modules = [library.load(Import(NOWHERE, path.stem))]
    else:
        numeric = [library.prelude.find(Space.TERM, Name(NOWHERE, t)) for t in ("u8", "f64")]
        modules = [*numeric, library.prelude]
    for name in re.findall(r"^def \(?([^\s()]+)", path.read_text(), re.MULTILINE):
        assert any(module.get(Space.TERM, Name(NOWHERE, name)) for module in modules)
