"""Random well-typed nested programs, for comparing the back ends with the interpreter.

A value is an i64 under some dimensions, of which all but the outermost are ragged. Operations that
can fail are guarded, so a program that fails anywhere has met a fault in dpc.

In a template, `{D x:E}` is a value of depth D that may use x, which has depth E, and `{:D}` is the
type of depth D. A depth is a digit, `d` for the one that is wanted, `e` for one less, `f` for one
more, `r` for any, or `s` for one more than that. Each use of a template renames its `$x`.
"""

import re

HELPERS = r"""
def compose (a: i64, b: i64) (c: i64, d: i64) = (a * c, b * c + d)

def twist (p: [2]i64) (q: [2]i64) : [2]i64 = [p[0] * q[0], p[1] * q[0] + q[1]]

def swap (p: [2]i64) (q: [2]i64) : [2]i64 = [q[0] + p[0], q[1] ^ p[1]]

def measure [n] [m] (grid: [n][m]i64) = 10 * n + m + i64.sum (map i64.product (transpose grid))

def halves (xs: []i64) (shared: []i64) : []i64 =
  if length xs < 2 then map (+ i64.sum shared) xs
  else let parts = map (\part -> halves part shared) [xs[:length xs / 2], xs[length xs / 2:]]
       in parts[1] ++ parts[0]

def weigh (rows: [][?]i64) (n: i64) : i64 =
  if n <= 0 || length rows == 0 then n else i64.sum rows[0] + weigh rows[1:] (n - 1)
"""
DEEPEST = 3

ANY = [
    "let $x = {r} in {d x:r}",
    "let $x = {d} in {d x:d}",
    "if {0} % 2 == 0 then {d} else {d}",
    "if {0} < {0} then {d} else {d}",
    "loop $x: {:d} = {d} for $i < {0} % 3 do {d x:d i:0}",
    "loop $x: {:d} = {d} for $i < 2i64 do {d x:d i:0}",
    "(loop ($n, $x: {:d}) = ({0} % 7, {d}) while $n > 0 do ($n / 2, {d x:d n:0})).1",
]
SHALLOW = ["let $x = {f} in if length $x == 0 then {d} else $x[{0} % length $x]"]
SCALAR = [
    "{0} + {0}",
    "{0} * 3 - {0}",
    "let $x = {0} in if $x == 0 then 1 else {0} / $x",
    "length {s}",
    "i64.sum {1}",
    "i64.sum (map (\\$x -> {0 x:r}) {s})",
    "reduce i64.max (-9) {1}",
    "(reduce compose (1, 0) (map (\\$x -> ($x, {0 x:0})) {1})).1",
    "let $m = {0} % 5 + 2 in reduce (\\a b -> (a + b) % $m) 0 (map (% $m) {1})",
    "weigh {2} ({0} % 4)",
    "measure (loop $x = tabulate_2d ({0} % 3) ({0} % 3) (+) for _i < {0} % 3 do transpose $x)",
    "measure (if {0} % 2 == 0 then tabulate_2d ({0} % 3) 2 (*) else replicate ({0} % 2) {1})",
]
VECTOR = [
    "iota ({0} % 6)",
    "scan (+) 0 {1}",
    "map (.1) (scan compose (1, 0) (map (\\$x -> ($x, {0 x:0})) {1}))",
    "let $m = {0} % 5 + 2 in scan (\\a b -> (a + b) % $m) 0 (map (% $m) {1})",
    "let $x = {1} in hist (+) 0 ({0} % 5) $x (map (\\$y -> {0 y:0}) $x)",
    "let $x = {1} in reduce_by_index {1} i64.max i64.lowest $x (map (* 2) $x)",
    "let $x = {1} in map2 (-) $x (reverse $x)",
    "reduce (\\(a: []i64) (b: []i64) -> a ++ b : []i64) [] {2}",
    "let $n = {0} % 4 in reduce (map2 (+)) (replicate $n 0) (map (\\$x -> tabulate $n (+ $x)) {1})",
    "halves {1} {1}",
    "let $p = map (\\$x -> ({0 x:0}, {1 x:0})) {1}"
    " in map (\\(a, b) -> a + i64.sum b) (filter (\\(a, _) -> a % 2 == 0) $p)",
    "let $x = {1} let $p = map (\\$y -> ($y, {0 y:0})) $x"
    " in map (uncurry (-)) (scatter (zip $x $x) (map (+ 1) (indices $x)) $p)",
    "let $p = tabulate 4 (\\i -> (i - 1, i % 3))"
    " in flatten (scatter_2d (tabulate_2d ({0} % 3) 2 (-)) $p (tabulate 4 (\\$i -> {0 i:0})))",
    "let $x = {1} in if length $x < 2 then $x else $x with [0:2] = [{0}, $x[0]]",
    "let ($a, $b) = partition (\\$x -> {0 x:0} % 2 == 0) {1} in $a ++ $b",
    "map (\\p -> p[1]) (scan twist [1, 0] (map (\\$x -> [$x, {0 x:0}]) {1}))",
    "let $x = {1} in flatten (hist swap [0, 0] ({0} % 6) $x (map (\\$y -> [$y, {0 y:0}]) $x))",
    "(loop $x: []i64 = {1} while length $x > 3 do $x[1:length $x - 1])",
]
ARRAY = [
    "map (\\$x -> {e x:r}) {s}",
    "map (\\$x -> {e x:e}) {d}",
    "map (\\$x -> {e x:e}) {d}",
    "tabulate ({0} % 4) (\\$i -> {e i:0})",
    "tabulate 3 (\\$i -> {e i:0})",
    "filter (\\$x -> {0 x:e} % 3 != 0) {d}",
    "({d} : {:d}) ++ ({d} : {:d})",
    "[{e}, {e}]",
    "replicate ({0} % 3) {e}",
    "reverse {d}",
    "loop $x: {:d} = {d} for _i < {0} % 3 do if length $x > 0 then $x[1:] else {d x:d}",
    "rotate {0} {d}",
    "let $x = {d} in $x[{0} % (length $x + 1):]",
    "let $x: {:d} = {d} in if length $x == 0 then $x else $x with [{0} % length $x] = {e x:d}",
    "let $x: {:d} = {d} let $k = {0} in scatter ({d x:d} : {:d}) (map (+ $k) (indices $x)) $x",
    "let $n = {0} % 3 in flatten (transpose (map (\\$x -> tabulate $n (\\$i -> {e x:0 i:0})) {1}))",
]
FLATTENED = ["flatten {f}"]


def type_name(depth):
    return ("[]" + "[?]" * (depth - 1) if depth else "") + "i64"


def program(random, fuel=4):
    """The source of an entry that takes one value of each depth."""
    depth, scope = random.randint(0, 2), [(f"arg{d}", d) for d in range(DEEPEST + 1)]
    params = " ".join(f"({name}: {type_name(d)})" for name, d in scope)
    body = _value(random, depth, scope, fuel, iter(range(10**6)))
    return f"{HELPERS}\nentry main {params} : {type_name(depth)} =\n  {body}\n"


def argument(random, depth):
    if depth == 0:
        return random.randint(-3, 9)
    lengths = [0, 1, 2, 3, 4, 9, 17] if depth == 1 else [0, 1, 2, 3, 4, 5]
    return [argument(random, depth - 1) for _ in range(random.choice(lengths))]


def _value(random, depth, scope, fuel, serials):
    if fuel <= 0:
        names = [name for name, d in scope if d == depth]
        literals = [f"({random.randint(-1, 5)}i64)"] if depth == 0 else []
        # Recent names make inner code depend on the maps around it.
        return random.choice(names + names[-1:] * 3 + literals)
    templates = ANY + [SCALAR * 2, VECTOR + ARRAY, ARRAY * 2, ARRAY * 2][depth]
    if depth < DEEPEST:
        templates = templates + SHALLOW + FLATTENED * min(depth, 1)
    serial, any_depth = next(serials), random.randint(0, 2)
    depths = {"d": depth, "e": depth - 1, "f": depth + 1, "r": any_depth, "s": any_depth + 1}
    depths |= {str(d): d for d in range(DEEPEST + 1)}

    def hole(match):
        wanted, *bindings = match[1].split()
        if wanted.startswith(":"):
            return type_name(depths[wanted[1]])
        inner = scope + [(f"{binding[0]}{serial}", depths[binding[2]]) for binding in bindings]
        return _value(random, depths[wanted], inner, fuel - random.choice([1, 1, 2]), serials)

    template = re.sub(r"\$(\w)", rf"\g<1>{serial}", random.choice(templates))
    return "(" + re.sub(r"\{(.*?)\}", hole, template) + ")"
