"""The element types of generated programs, and the definitions that templates may call."""

from typing import NamedTuple

import numpy as np


class Monoid(NamedTuple):
    op: str
    neutral: str
    commutes: bool = True
    fit: str = "id"  # Gives values on which the operator is exactly associative.


class Element(NamedTuple):
    name: str
    make: str  # From an i64.
    key: str  # To an i64.
    monoids: list[Monoid]
    scalars: list[str]  # Templates that launch no kernel.
    edges: tuple = ()  # Only primitive types have any.


_INTEGER_SCALARS = [
    *(f"{{0t}} {op} {{0t}}" for op in ["+", "+", "-", "*", "&", "|", "^", "<<", ">>", ">>>"]),
    *(f"let $x = {{0t}} in if $x == 0 then 1 else {{0t}} {op} $x" for op in ["/", "%", "//", "%%"]),
    *(f"{{0t}} {op} {by}" for op in ["/", "%", "//", "%%"] for by in ["(@t.i64 (-1))", "4", "7"]),
    "{0t} * 3 - {0t}",
    "{0t} ** ({0t} & 7)",
    "@t.min {0t} {0t}",
    "@t.max {0t} {0t}",
    "@t.abs {0t} + @t.sgn {0t}",
    "@t.i32 (@t.popc {0t} + @t.clz {0t} - @t.ctz {0t})",
    "@t.mul_hi {0t} {0t}",
    *["@t.@n {0n}", "@t.i64 (@u.key {0u})", "@t.bool {0b}"] * 3,
]
# No product is added to unless it is exact, and nothing shows the sign of a zero.
_FLOAT_SCALARS = [
    "{0t} + {0t}",
    "{0t} - {0t}",
    "{0t} / @t.abs {0t}",
    "@t.small {0t} * @t.small {0t} + @t.small {0t}",
    "@t.sqrt {0t}",
    "@t.floor {0t} - @t.round {0t}",
    "@t.min {0t} {0t}",
    "@t.max {0t} {0t}",
    "@t.@n {0n}",
]


def _integer(name):
    limits = np.iinfo(("int" if name[0] == "i" else "uint") + name[1:])
    monoids = [
        *[Monoid("(+)", "0")] * 3,
        Monoid("(*)", "1", fit="(| 1)"),
        Monoid("(^)", "0"),
        Monoid(f"{name}.min", f"{name}.highest"),
        Monoid(f"{name}.max", f"{name}.lowest"),
        Monoid("(\\a b -> if b == 0 then a else b)", "0", commutes=False),
    ]
    edges = limits.min, limits.max, limits.max // 2 + 1, limits.bits, limits.bits - 1
    edges += (-1,) * (limits.min < 0)
    return Element(name, f"{name}.i64", f"{name}.to_i64", monoids, _INTEGER_SCALARS, edges)


def _float(name):
    small = f"(\\x -> {name}.i64 ({name}.to_i64 x %% 4))"
    monoids = [
        *[Monoid("(+)", "0", fit=small)] * 3 * (name != "f16"),
        Monoid(f"{name}.min", f"{name}.inf", fit=small),
        Monoid(f"{name}.max", f"(-{name}.inf)", fit=small),
    ]
    scalars = [template.replace("@t.small", small) for template in _FLOAT_SCALARS]
    edges = np.nan, np.inf, -np.inf, 0.5, -2.5, 60000.0
    return Element(name, f"{name}.i64", f"{name}.to_i64", monoids, scalars, edges)


I64 = _integer("i64")
NUMBERS = [
    *map(_integer, ["i8", "i16", "i32", "i32", "u8", "u16", "u32", "u64"]),
    *map(_float, ["f16", "f32", "f32", "f64"]),
]
BOOL = Element(
    "bool",
    "(\\x -> x % 2 == 1i64)",
    "i64.bool",
    [Monoid("(&&)", "true"), Monoid("(||)", "false"), Monoid("(!=)", "false")],
    ["{0n} < {0n}", "{0n} >= {0n}", "{0u} == {0u}", "{0b} && {0b}", "{0b} || !{0b}", "{0} % 3 > 0"],
    (False, True),
)
COMPOUNDS = [
    Element(
        "(i64, i64)",
        "(\\x -> (2 * x + 1i64, x))",
        "(\\(a, b) -> a ^ b : i64)",
        [
            Monoid("compose", "(1, 0)", commutes=False),
            Monoid("(\\(a, b) (c, d) -> (a + c, i64.max b d))", "(0, i64.lowest)"),
        ],
        ["({0}, {0})", "compose {0t} {0t}", "let ($a, $b) = {0t} in ($b, $a)"],
    ),
    Element(
        "stats",
        "(\\x -> {low = i16.i64 x, count = u8.i64 x, odd = x % 2 == 1})",
        "(\\(s: stats) -> i64.i16 s.low + i64.u8 s.count + i64.bool s.odd)",
        [Monoid("merge", "{low = i16.highest, count = 0, odd = false}")],
        ["({0t} : stats) with count = u8.i64 {0}", "merge {0t} {0t}"],
    ),
    Element(
        "shape",
        "to_shape",
        "area",
        [
            Monoid("latest", "(#dot : shape)", commutes=False),
            Monoid("longest", "(#dot : shape)", fit="(\\s -> #line (area s) : shape)"),
        ],
        [
            "#line {0} : shape",
            "#box (i8.i64 {0}) (f32.i64 ({0} % 9)) : shape",
            "match {0t} case #line 1 -> (#dot : shape) case #line $x -> {0t x:0} case $y -> $y",
        ],
    ),
    Element(
        "maybe.t",
        "(\\x -> if x % 3 == 0 then maybe.none else maybe.some (u32.i64 x))",
        "(\\m -> i64.u32 (maybe.get 5 m))",
        [Monoid("maybe.op", "maybe.none")],
        ["maybe.op {0t} {0t}", "maybe.some (u32.i64 {0})"],
    ),
]

# The second word of each is its name. Each follows those that it uses.
DEFINITIONS = r"""
def compose (a: i64, b: i64) (c: i64, d: i64) = (a * c, b * c + d)

type stats = {low: i16, count: u8, odd: bool}

def merge (a: stats) (b: stats) : stats =
  {low = i16.min a.low b.low, count = a.count + b.count, odd = a.odd != b.odd}

type shape = #dot | #line i64 | #box i8 f32

def to_shape (x: i64) : shape =
  match x % 4 case 0 -> #dot case 1 -> #box (i8.i64 x) (f32.i64 (x % 9)) case _ -> #line x

def area (s: shape) = match s case #dot -> 0 case #line n -> n case #box w h -> i64.i8 w * i64.f32 h

def latest (a: shape) (b: shape) = match b case #dot -> a case _ -> b

def longest (a: shape) (b: shape) : shape =
  match (a, b)
  case (#line x, #line y) -> #line (i64.max x y)
  case (#dot, other) -> other
  case (other, _) -> other

module optional (S: {type t val op : t -> t -> t}) = {
  type t = #some S.t | #none
  def none : t = #none
  def some x : t = #some x
  def get default (m: t) = match m case #some x -> x case #none -> default
  def op (a: t) (b: t) = match (a, b) case (#some x, #some y) -> some (S.op x y)
                                      case (#none, _) -> b case _ -> a
}

module maybe = optional {type t = u32 def op = (u32.+)}

module stack : {type t val of : []i64 -> t val push : i64 -> t -> t val all : t -> []i64} = {
  type t = ?[n].{items: [n]i64, pushes: i64}
  def of items : t = {items, pushes = 0}
  def push x (s: t) : t = {items = [x + s.pushes] ++ s.items, pushes = s.pushes + 1}
  def all (s: t) = s.items
}

def twist (p: [2]i64) (q: [2]i64) : [2]i64 = [p[0] * q[0], p[1] * q[0] + q[1]]

def swap (p: [2]i64) (q: [2]i64) : [2]i64 = [q[0] + p[0], q[1] ^ p[1]]

def measure [n] [m] (grid: [n][m]i64) = 10 * n + m + i64.sum (map i64.product (transpose grid))

def gcd (a: i64) (b: i64) : i64 = if b == 0 then a else gcd b (a % b)

def fibonacci (n: i64) : i64 = if n < 2 then n else fibonacci (n - 1) + fibonacci (n - 2)

def halves (xs: []i64) (shared: []i64) : []i64 =
  if length xs < 2 then map (+ i64.sum shared) xs
  else let parts = map (\part -> halves part shared) [xs[:length xs / 2], xs[length xs / 2:]]
       in parts[1] ++ parts[0]

def weigh (rows: [][?]i64) (n: i64) : i64 =
  if n <= 0 || length rows == 0 then n else i64.sum rows[0] + weigh rows[1:] (n - 1)

def stamp 't (xs: []t) (x: t) (n: i64) : []t =
  if n <= 0 || n > length xs then xs else stamp (xs with [n - 1] = x) xs[0] (n - 2)

def quicksort (xs: []i64) : []i64 =
  if length xs <= 1 then xs
  else let sides = map quicksort [filter (< xs[0]) xs, filter (> xs[0]) xs]
       in sides[0] ++ filter (== xs[0]) xs ++ sides[1]
""".strip().split("\n\n")
