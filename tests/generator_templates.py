"""The shapes that generated programs are made of.

A value is an element under some dimensions. `{DE x:DE}` is a hole for one of depth D and element
type E, which may use x. `{:DE}` is that type, and `{gridE}` is a regular matrix.

D is a digit, `d` for the depth that is wanted, `e` for one less, `f` for one more, `r` for any, or
`s` for one more than that. E is nothing for i64, `t` for the type that is wanted, `u` for any, `n`
for any number, or `b` for bool. `@E` is the name of the type, and `@E.part` is a field of its
`Element` or of one of its monoids. Each use of a template renames its `$x`, and picks one of
the alternatives that stand between backquotes with semicolons.
"""

# These launch no kernel by themselves.
MAPS = [
    "map (\\$x -> {et x:ru}) {su}",
    "map (\\$x -> {et x:et}) {dt}",
    "map (\\$x -> {et x:et}) {dt}",
    "let $x = {dt} in map2 (\\$i $y -> {et i:0 y:et}) (indices $x) $x",
]
LIGHT = [
    "if {0b} then {0t} else {0t}",
    "@t.make {0}",
    "@t.make (length {su})",
    "let $x = {1t} in if null $x then {0t} else $x[{0} % length $x]",
]

ANY = [
    "let $x = {ru} in {dt x:ru}",
    "let $x = {dt} in {dt x:dt}",
    "if {0b} then {dt} else {dt}",
    "if {0} % 2 == 0 then {dt} else {dt}",
    "match to_shape {0} case #line $x -> {dt x:0} case #box 1 _ -> {dt} case _ -> {dt}",
    "let $p = {one = {dt}, other = {ru}} let $x = $p.other in if {0b x:ru} then $p.one else {dt}",
    "loop $x: {:dt} = {dt} for $i < {0} % 3 do {dt x:dt i:0}",
    "loop $x: {:dt} = {dt} for $i < 2i64 do {dt x:dt i:0}",
    "(loop ($n, $x: {:dt}) = ({0} % 7, {dt}) while $n > 0 do ($n / 2, {dt x:dt n:0})).1",
    "(loop ($x: {:dt}, $y: {:dt}) = ({dt}, {dt}) for _i < {0} % 4 do ($y, {dt y:dt x:dt})).0",
]
SHALLOW = ["let $x = {ft} in if length $x == 0 then {dt} else $x[{0} % length $x]"]
FLATTENED = ["flatten {ft}"] * 3
SCALAR = [
    *["reduce @t.op @t.neutral (map @t.fit {1t})"] * 6,
    *["reduce @t.op @t.neutral (map (\\$x -> @t.fit {0t x:ru}) {su})"] * 3,
    "reduce_comm @t.op @t.neutral (map @t.fit (filter (\\$x -> {0b x:0t}) {1t}))",
    "let $x = {1t} let $a = reduce @t.op @t.neutral (map @t.fit $x)"
    " in reduce @t.op @t.neutral (map (\\$y -> @t.fit {0t a:0t y:0t}) $x)",
    "loop $a = {0t} for $x in {1u} do {0t x:0u a:0t}",
    "@t.make (length {su})",
    "@t.make (argmin {1n})",
    "@t.make (gcd ({0} % 50) ({0} % 20))",
    "@t.make (fibonacci ({0} % 5))",
    "@t.make (weigh {2} ({0} % 4))",
    "let $m = {0} % 5 + 2 in @t.make (reduce (\\a b -> (a + b) % $m) 0 (map (% $m) {1}))",
    "@t.make (measure (loop $x = tabulate_2d ({0} % 3) ({0} % 3) (+) for _i < {0} % 3"
    " do transpose $x))",
    "@t.make (measure (if {0b} then tabulate_2d ({0} % 3) 2 (*) else replicate ({0} % 2) {1}))",
]
# Passes over the same row, as in a softmax.
_CHAINS = [
    "let $a = reduce @t.op @t.neutral (map @t.fit $x)"
    " in map (\\$y -> @t.op $a (@t.fit {0t a:0t y:0t})) $x",
    "let $a = reduce @u.op @u.neutral (map (@t.key >-> @u.make >-> @u.fit) $x)"
    " let $z = map (\\$y -> @t.fit (@t.make (@t.key $y - @u.key $a))) $x"
    " let $b = reduce @t.op @t.neutral $z in map (\\$y -> @t.op $b (@t.fit {0t y:0t})) $z",
]
VECTOR = [
    *["scan @t.op @t.neutral (map @t.fit {1t})"] * 4,
    "exscan @t.op @t.neutral (map (\\$x -> @t.fit {0t x:0u}) {1u})",
    *["let $x = {1} in hist @t.op @t.neutral ({0} % 12) $x (map (\\$y -> @t.fit {0t y:0}) $x)"] * 2,
    "let $x = {1t} in reduce_by_index (map @t.fit {1t}) @t.op @t.neutral (map @t.key $x)"
    " (map @t.fit $x)",
    *["filter (\\$x -> {0b x:0t}) {1t}"] * 2,
    "let $x = {1t} in map2 (\\$a $b -> {0t a:0t b:0t}) $x (reverse $x)",
    "reduce (\\(a: []@t) (b: []@t) -> a ++ b : []@t) [] ({2t} : {:2t})",
    "let $n = {0} % 4 in reduce (map2 @t.op) (replicate $n @t.neutral)"
    " (map (\\$x -> tabulate $n (\\$i -> @t.fit {0t i:0 x:0t})) {1t})",
    "let $p = map (\\$x -> ({0 x:0}, {1 x:0})) {1}"
    " in map (\\(a, b) -> @t.make (a + i64.sum b)) (filter (\\(a, _) -> a % 2 == 0) $p)",
    "let $p = tabulate 4 (\\i -> (i - 1, i % 3))"
    " in flatten (scatter_2d {gridt} $p (tabulate 4 (\\$i -> {0t i:0})))",
    "let $x = {1t} in if length $x < 2 then $x else $x with [0:2] = [{0t}, $x[0]]",
    "let ($a, $b) = partition (\\$x -> {0b x:0t}) {1t} in $a ++ $b",
    "let ($a, $b, $c) = partition2 (\\$x -> {0b x:0t}) (\\$x -> {0b x:0t}) {1t} in $c ++ $a ++ $b",
    "(loop $x: []@t = {1t} while length $x > 3 do $x[1:length $x / 2 + 1])",
    "let $x = {1t} in loop $y = $x for $i < i64.min (length $x) ({0} % 6)"
    " do $y with [$i] = {0t i:0 y:1t}",
    "stamp {1t} {0t} ({0} % 5)",
    *(f"let $x = {{1t}} {chain}" for chain in _CHAINS),
    *["map (\\$x -> reduce @t.op @t.neutral (map (\\$y -> @t.fit {0t x:1u y:0u}) $x)) {2u}"] * 3,
    # Products, as in n-body.
    "let $x = {1t} in map (\\$a -> reduce @t.op @t.neutral"
    " (map (\\$b -> @t.fit (@t.make (@t.key $a * @t.key $b + {0 a:0t b:0t}))) {1t})) $x",
    "map (\\$x -> reduce @t.op @t.neutral (map @t.fit $x)) (transpose {gridt})",
    # Indices whose checks can be proved.
    "let $x = {1t} in map (\\$i -> $x[$i]) (filter (\\$i -> {0b i:0}) (indices $x))",
    "let $x = {1t} in tabulate (length $x) (\\$i -> if {0b i:0} then $x[$i] else $x[$i / 2])",
    "let $x = {1t} in tabulate (length $x) (\\$i -> if `$i == 0;$i < 1;$i - 1 < 0` then {0t i:0}"
    " else if `$i == length $x - 1;$i + 1 >= length $x` then $x[$i - 1] else $x[$i + 1])",
    "let $x = {1t} in tabulate (i64.max 0 (length $x - 2)) (\\$i -> $x[$i + `0;1;2`])",
    "sort_by_key (\\$x -> {0n x:0t}) {1t}",
    "sort_by_key @t.key {1t}",
]
NUMBER_VECTOR = [*["sort {1t}"] * 3, "unique {1t}"]
I64_VECTOR = [
    "iota ({0} % 6)",
    "iota ({0} % 40)",
    *["argsort {1n}"] * 2,
    "segiota (map (% 5) {1})",
    "repiota (map (% 5) {1})",
    "let $k = {0} % 20 + 1 in (partition_by $k (map (% $k) {1})).2",
    "let $m = {0} % 5 + 2 in scan (\\a b -> (a + b) % $m) 0 (map (% $m) {1})",
    "halves {1} {1}",
    "quicksort {1}",
    "stack.all (loop $s = stack.of {1} for $i < {0} % 3 do stack.push {0 i:0} $s)",
    "map (\\p -> p[1]) (scan twist [1, 0] (map (\\$x -> [$x, {0 x:0}]) {1}))",
    "let $x = {1} in flatten (hist swap [0, 0] ({0} % 6) $x (map (\\$y -> [$y, {0 y:0}]) $x))",
]
MATRIX = [
    *(f"map (\\$x -> {chain}) {{2t}}" for chain in _CHAINS),
    "map (\\$x -> scan @t.op @t.neutral (map (\\$y -> @t.fit {0t x:1u y:0u}) $x)) {2u}",
    "map (\\$x -> filter (\\$y -> {0b x:1t y:0t}) $x) {2t}",
    "let $x = {1t} in tabulate ({0} % 12) (\\$k -> filter (\\$y -> {0 y:0t} % 11 == $k) $x)",
    "let $x = {1t} in tabulate 3 (\\$k -> filter (\\$y -> @t.key $y % 4 == $k) $x)",
    "let $x = {1t} let $k = {0} % 20 + 1 in group_by $k (map (\\$y -> {0 y:0t} % $k) $x) $x",
    "let $x = {2t} in segments (reverse (lengths $x)) (flatten $x)",
    "transpose (map (map (\\$x -> {0t x:0u})) {gridu})",
    "let $x = {gridt} in $x[::-1, length (transpose $x) / 2:]",
    "let $x = {gridt} in map2 (++) $x (reverse $x)",
    # Products, as in matmul.
    *(
        f"let $x = {matrix} in map (\\$r -> map (\\$c -> reduce @t.op @t.neutral (map2 (\\$a $b ->"
        " @t.fit (@t.make (@t.key $a * @t.key $b + {0 a:0t}))) $r $c)) (reverse $x)) $x"
        for matrix in ["{gridt}", "transpose {gridt}"]
    ),
    "let $x = {1t} in map (\\$i -> tabulate ($i % 5) (\\$j -> $x[$j])) (indices $x)",
]
ARRAY = [
    "tabulate ({0} % 4) (\\$i -> {et i:0})",
    "tabulate 3 (\\$i -> {et i:0})",
    "filter (\\$x -> {0 x:et} % 3 != 0) {dt}",
    "({dt} : {:dt}) ++ ({dt} : {:dt})",
    "[{et}, {et}]",
    "replicate ({0} % 3) {et}",
    "reverse {dt}",
    "loop $x: {:dt} = {dt} for _i < {0} % 3 do if length $x > 0 then $x[1:] else {dt x:dt}",
    "rotate {0} {dt}",
    "let $x = {dt} in $x[{0} % (length $x + 1):]",
    "let $x = {dt} in $x[::{0} % 3 + 1]",
    "let $x: {:dt} = {dt} in if null $x then $x else $x with [{0} % length $x] = {et x:dt}",
    "let $x: {:dt} = {dt} let $k = {0} in scatter ({dt x:dt} : {:dt}) (map (+ $k) (indices $x)) $x",
    "let $n = {0} % 3"
    " in flatten (transpose (map (\\$x -> tabulate $n (\\$i -> {et x:0u i:0})) {1u}))",
]

# In `<|condition|value|>`, the value is an i64 that fails a check unless the condition holds.
FAILING_SCALAR = [
    "let $x = {1} let $i = {0} in @t.make <|$i >= 0 && $i < length $x|$x[$i]|>",
    "let $x = {0} let $y = {0} in @t.make <|$y != 0|$x / $y|>",
    "let $x = {0} let $y = {0} in @t.make <|$y >= 0|$x ** $y|>",
    "let $x = {0} in @t.make <|$x % 16 != 3|assert ($x % 16 != 3) $x|>",
    "let $n = {0} %% 9 in @t.make <|$n >= 0|i64.sum (iota $n)|>",
    "let $x = {1} let $n = {0} in @t.make <|$n >= 0 && $n <= length $x|i64.sum $x[$n:]|>",
    "let $x = {1} let $y = {1}"
    " in @t.make <|length $x == length $y|i64.sum (map2 (*) $x (take (length $y) $y))|>",
]
# Indices that look like those whose checks can be proved.
FAILING_VECTOR = [
    f"let $x = {{1}} let $y = {{1}} in map (\\$i -> @t.make <|$i < length $x|$x[$i]|>) ({indices})"
    for indices in [
        "indices $y",
        "filter (\\$i -> {0b i:0}) (indices $y)",
        "filter (\\$i -> {0b i:0}) (map (+ 1) (indices $x))",
        "filter (> 0) (iota (length $x + 1))",
        "let $k = filter (\\$i -> {0b i:0}) (indices $x)"
        " in if null $k then $k else $k with [0] = length $y",
        "loop $k = filter (> 1) (indices $x) for _i < {0} % 3 do map (+ 1) $k",
    ]
]
_SHIFT = "`;;+ 1;- 1;+ 2;- 2`"
_TEST = f"$i {_SHIFT} `<;<=;>;>=;==;!=;!=` `0;1;$n;$n - 1;$n - 2`"
_READ = f"let $j = $i {_SHIFT} in @t.make <|$j >= 0 && $j < $n|$x[$j]|>"
FAILING_VECTOR += [
    f"let $x = {{1}} let $n = length $x in map (\\$i -> {stencil})"
    f" (`id;id;filter (!= 2)` (iota (i64.max 0 ($n {_SHIFT}))))"
    for stencil in [
        f"if {_TEST} `&&;||` {_TEST} then {_READ} else {{0t}}",
        f"if {_TEST} then {{0t}} else if {_TEST} then {{0t}} else {_READ}",
        f"if {_TEST} then {_READ} else {_READ}",
        f"if {_TEST} then reduce @t.op @t.neutral (tabulate (i64.max 0 ($i % 4 {_SHIFT}))"
        f" (\\$i -> @t.fit ({_READ}))) else {{0t}}",
        f"if $i > 9 then {{0t}} else reduce @t.op @t.neutral (tabulate (i64.max 0 ($i {_SHIFT}))"
        f" (\\$i -> @t.fit (if {_TEST} then {_READ} else {{0t}})))",
    ]
]
FAILING_MATRIX = [
    "let $z = {2} let $k = map (\\$x -> filter (\\$i -> {0b i:0}) (indices $x)) $z"
    " in map2 (\\$x $p -> map (\\$i -> @t.make <|$i < length $x|$x[$i]|>) $p) $z (rotate 1 $k)",
    "let $z = {2} let $x = {1} in map (\\$y -> map (\\$i -> @t.make <|$i < length $x|$x[$i]|>)"
    " (filter (\\$i -> {0b i:0}) (indices $y))) $z",
]
