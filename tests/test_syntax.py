"""The shape of the syntax tree, and source text that is awkward or very large."""

import pytest
from parsimonious.grammar import Grammar

import dpc
from dpc.lang import frontend
from dpc.lang.errors import CompileError, Source
from dpc.lang.syntax import grammar, tree
from dpc.lang.syntax.parser import parse_file


def parse(text):
    (definition,) = parse_file(Source("test.dp", f"def x = {text}")).declarations
    return definition.function.body


def bracketed(exp):
    match exp:
        case tree.Name(text=text):
            return text
        case tree.Literal(value=value):
            return str(value)
        case tree.Project(record=record, label=label):
            return f"{bracketed(record)}.{label.text}"
        case tree.Apply(function=function, args=args):
            parts = [function, *args]
        case tree.Logical(operator=operator, left=left, right=right):
            parts = [operator, left, right]
        case tree.Range(first=first, second=second, operator=operator, end=end):
            parts = [operator, first, *([second] if second else []), end]
        case tree.Index(array=array, subscript=subscript):
            parts = ["index", array, *subscript.indices]
        case tree.Array(elements=elements):
            parts = ["array", *elements]
        case tree.Update(target=target, value=value):
            parts = ["with", target, value]
        case tree.If(condition=condition, then=then, otherwise=otherwise):
            parts = ["if", condition, then, otherwise]
    return f"({' '.join(part if isinstance(part, str) else bracketed(part) for part in parts)})"


def test_the_grammar_is_read_as_parsimonious_reads_it():
    theirs = Grammar(grammar.PATH.read_text(encoding="utf-8"))
    assert [rule.as_rule() for rule in grammar.rules().values()] == [
        rule.as_rule() for rule in theirs.values()
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + b * c - d", "(- (+ a (* b c)) d)"),
        ("a & b == c || d && e", "(|| (== (& a b) c) (&& d e))"),
        ("a +^ b *^ c >>= d", "(>>= (+^ a (*^ b c)) d)"),
        ("f <| g <| a + b", "(<| f (<| g (+ a b)))"),
        ("a + b |> f |> g c", "(|> (|> (+ a b) f) (g c))"),
        ("a `f` b + c", "(f a (+ b c))"),
        ("a i32.+ b m.n.* c", "(i32.+ a (m.n.* b c))"),
        ("-a ** b", "(** (prefix - a) b)"),
        ("f -1", "(- f 1)"),
        ("f a[i] [j]", "(f (index a i) (array j))"),
        ("t.0.1", "t.0.1"),
        ("a..a + 2...b - 1", "(... a (+ a 2) (- b 1))"),
        ("0..<n", "(..< 0 n)"),
        ("a with [0] = b + c with [1] = d", "(with (with a (+ b c)) d)"),
        ("a + if b then c else d + e", "(+ a (if b c (+ d e)))"),
        ("[1, -2.5e-1, 0xe-1, 3,]", "(array 1 -0.25 (- 14 1) 3)"),
        ("[[1, -2], [3][0], (4), 5]", "(array (array 1 -2) (index (array 3) 0) 4 5)"),
        ("iffy lets' -- a comment\n '\"' '-'", "(iffy lets' 34 45)"),
    ],
)
def test_grouping(text, expected):
    assert bracketed(parse(text)) == expected


@pytest.mark.parametrize(
    ("text", "value", "suffix"),
    [
        ("1_000", 1000, None),
        ("0b101u8", 5, "u8"),
        ("0x1f32", 0x1F32, None),
        ("1f32", 1, "f32"),
        ("13e2f64", 1300.0, "f64"),
        ("0x1.fp3", 15.5, None),
        ("-128i8", -128, "i8"),
        ("'\\n'", 10, None),
    ],
)
def test_literal(text, value, suffix):
    literal = parse(text)
    assert (literal.value, literal.suffix and str(literal.suffix)) == (value, suffix)


def test_a_string_may_hold_what_looks_like_a_comment():
    assert parse('"a -- b\\""').value == b'a -- b"'


def run(text, *args):
    return dpc.compile(text, backend="interp").main(*args)


def test_untidy_source_means_the_same():
    text = "\ufeff-- größe ☃\r\ndef main (x: i32) =\r\n\tlet y = x + 1 -- ñ\r\n\tin y"
    assert run(text, 1) == 2
    with pytest.raises(CompileError) as caught:
        run(text.replace("in y", "in z"), 1)
    assert (caught.value.span.line, caught.value.span.column) == (4, 5)
    with pytest.raises(CompileError) as caught:
        run(text.replace("x + 1", "z + 1"), 1)
    assert str(caught.value).endswith("\n  \tlet y = z + 1 -- ñ\n  \t        ^")


def test_thousands_of_chained_lets():
    text = "def main (x: i64) =\n" + "let x = x + 1\n" * 2500 + "let x = x + 1 in\n" * 2500
    assert run(text + "length (iota x)", 1) == 5001


def test_hundreds_of_nested_parentheses():
    assert run("def main (x: i32) = " + "(1 + " * 200 + "x" + ")" * 200, 1) == 201


def test_a_long_array_literal():
    numbers = ", ".join(map(str, range(20_000)))
    assert run(f"def main (i: i64) = [{numbers}][i]", 12_345) == 12_345


def doubling(first, step):
    return first + "".join(step.format(n + 1, n) for n in range(60))


MODULE = "module type s = {val x : i32}\nmodule m0 (X: s) = {def x = X.x%s}\n" % (" " * 9999)
EXCESSES = {
    "t.dp:2:1: the program is nested too deeply": "\ndef main = "
    + "(" * 20_000
    + "1"
    + ")" * 20_000,
    "over 8,000,000 characters": "-" * 8_000_001,
    "over 400,000 tokens": "def main = " + "1+" * 200_000,
    "more than 10,000 parts": doubling("type t0 = i32\n", "type t{0} = (t{1}, t{1})\n"),
    "parametric modules expand": doubling(MODULE, "module m{0} (X: s) = m{1} (m{1} X)\n"),
    "over 64 dimensions": "def main = " + "[" * 65 + "1" + "]" * 65,
}


@pytest.mark.parametrize("message", EXCESSES)
def test_excess_is_refused(message):
    with pytest.raises(CompileError, match=message):
        frontend.load(Source("t.dp", EXCESSES[message]))
