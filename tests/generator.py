"""Random well-typed nested programs and their arguments, for comparing the back ends.

Each has one right answer: scatters have no duplicate indices, and floats are only combined where
that is exact. Operations that can fail are guarded, but for one in a few of the programs.
"""

import re
from collections import Counter
from itertools import count
from typing import NamedTuple

import generator_templates as templates
import numpy as np
from generator_types import BOOL, COMPOUNDS, DEFINITIONS, I64, NUMBERS, Element, Monoid

DEEPEST = 3
_HOLE = re.compile(r"\{(:?)(grid|[0-3defrs])([tunb]?)((?: \w:\w+)*)\}")
_CHECK = re.compile(r"<\|(.*?)\|(.*?)\|>")
_NEEDS_COMMUTING = re.compile("hist|reduce_by_index|reduce_comm")
_LIBRARY = re.compile(
    r"\b(sort|argsort|sort_by_key|unique|argmin|group_by|partition_by|segments|segiota|repiota)\b"
)


class Type(NamedTuple):
    element: Element
    depth: int
    regular: bool = False

    def __str__(self):
        inner = "[]" if self.regular else "[?]"
        return ("[]" + inner * (self.depth - 1) if self.depth else "") + self.element.name


class Program(NamedTuple):
    text: str
    params: list[Type]

    @property
    def source(self):
        return _CHECK.sub(r"(\2)", self.text)

    @property
    def may_fail(self):
        return bool(_CHECK.search(self.text))

    def forgiving(self, spare):
        """The source with `spare` in the place of a value that would fail its check."""
        return _CHECK.sub(rf"(if \1 then \2 else {spare})", self.text)


def program(random, fuel, failing=False):
    """`fuel` is the number of templates that may launch kernels."""
    writer = _Writer(random, failing)
    results = [writer.result(fuel)]
    if fuel > 1 and random.random() < 0.2:  # Independent operations, which may be fused.
        results = [writer.result(fuel // 2), writer.result(fuel - fuel // 2)]
    writer.params.setdefault("i64_0", Type(I64, 0))
    params = " ".join(f"({name}: {type})" for name, type in writer.params.items())
    types, values = (", ".join(map(str, column)) for column in zip(*results, strict=True))
    text = f"entry main {params} : ({types}) =\n  ({values})\n"
    for definition in reversed(DEFINITIONS):
        if re.search(rf"\b{definition.split()[1]}\b", text):
            text = f"{definition}\n{text}"
    text = 'import "segmented"\n' * bool(_LIBRARY.search(text)) + text
    if failing and not _CHECK.search(text):
        return program(random, fuel, failing)
    return Program(text, list(writer.params.values()))


class _Writer:
    def __init__(self, random, failing):
        self.random, self.failing, self.serials, self.params = random, failing, count(), {}
        self.number = random.choice([I64] * 3 + NUMBERS)
        self.elements = [I64, self.number, self.number, random.choice([BOOL, *COMPOUNDS])]

    def result(self, fuel):
        depth = self.random.choice([0, 1, 1, 1, 1, 1, 2, 2, 2, 2] * 3 + [3])
        type = Type(self.random.choice(self.elements), depth)
        return type, self.value(type, [], fuel, light=self.random.choice([1, 1, 2]))

    def value(self, type, scope, fuel, light):
        """`light` is how deep scalar code may nest once the fuel is spent."""
        random = self.random
        if fuel <= 0:
            if type.depth or light <= 0 or random.random() < 0.4 * (type.element is not BOOL):
                return self.leaf(type, scope)
            choices = random.choice([type.element.scalars] * 3 + [templates.LIGHT])
            return self.expand(random.choice(choices), type, scope, 0, light - 1)
        if type.depth and random.random() < [0.35, 0.55, 0.8][type.depth - 1] / 4 ** len(scope):
            return self.expand(random.choice(templates.MAPS), type, scope, fuel, light, mapped=True)
        return self.expand(random.choice(self.choices(type)), type, scope, fuel - 1, light)

    def choices(self, type):
        element, depth, t = type.element, type.depth, templates
        if self.failing and depth < DEEPEST and self.random.random() < 0.5:
            self.failing = False
            return [t.FAILING_SCALAR, t.FAILING_VECTOR, t.FAILING_MATRIX][depth]
        if self.random.random() < 0.2:
            return t.ANY + (t.SHALLOW + t.FLATTENED * min(depth, 1)) * (depth < DEEPEST)
        vector = t.VECTOR + t.I64_VECTOR * (element is I64)
        vector += t.NUMBER_VECTOR * (element is self.number)
        return [t.SCALAR, vector + t.ARRAY + t.FLATTENED, t.MATRIX * 2 + t.ARRAY, t.ARRAY][depth]

    def leaf(self, type, scope):
        random, (element, depth, regular) = self.random, type
        names = [(name, has) for name, has in scope if has.depth == depth and not regular]
        if names and random.random() < 0.85:
            # Recent names make inner code depend on the maps around it.
            name, has = random.choice(names + names[-1:] * 2)
        elif depth == 0 and element.edges and random.random() < 0.5:
            return _literal(element, _scalar(random, element, 0.3, 9))
        else:
            regular = regular or (depth > 1 and random.random() < 0.25)
            has = Type(element if element.edges else I64, depth, regular)
            name = f"{has.element.name}_{depth}{'_regular' * regular}"
            self.params[name] = has
        if has.element is element:
            return name
        function = f"({has.element.key} >-> {element.make})"
        return f"({'(map ' * depth}{function}{')' * depth} {name})"

    def expand(self, template, type, scope, fuel, light, mapped=False):
        """If it is `mapped`, most of the fuel goes to the first hole, which is under the map."""
        random, serial, any_depth = self.random, next(self.serials), self.random.randint(0, 2)
        depths = {"d": type.depth, "e": type.depth - 1, "f": type.depth + 1, "grid": 2}
        depths |= {"r": any_depth % 2, "s": any_depth % 2 + 1, "0": 0, "1": 1, "2": 2}
        other = random.choice([type.element, *self.elements])
        elements = {"": I64, "t": type.element, "u": other, "n": self.number, "b": BOOL}
        template = re.sub("`(.*?)`", lambda match: random.choice(match[1].split(";")), template)
        template = _named(random, re.sub(r"\$(\w)", rf"\g<1>_{serial}", template), elements)
        holes = [hole for hole in _HOLE.finditer(template) if not hole[1] and hole[2] != "grid"]
        weights = [1 if hole[2] == "0" else 4 for hole in holes]
        if mapped:
            weights = [8 if hole[4] else 1 for hole in holes]
        starts = [hole.start() for hole in holes]
        shares = Counter(random.choices(starts, weights, k=fuel) if holes else ())

        def fill(hole):
            wanted = Type(elements[hole[3]], depths[hole[2]], hole[2] == "grid")
            if hole[1]:
                return str(wanted)
            bound = [
                (f"{name}_{serial}", Type(elements[element], depths[depth]))
                for name, depth, element in re.findall(r"(\w):(\w)(\w?)", hole[4])
            ]
            return self.value(wanted, scope + bound, shares[hole.start()], light)

        text = _HOLE.sub(fill, template)
        return f"({text})" if type.depth else f"(({text}) : {type})"


def _named(random, template, elements):
    """Fills in each `@E` and `@E.part`."""
    commuting = _NEEDS_COMMUTING.search(template)
    monoids = {
        letter: random.choice([m for m in element.monoids if m.commutes or not commuting])
        for letter, element in elements.items()
    }

    def part(match):
        owner = monoids if match[2] in Monoid._fields else elements
        return getattr(owner[match[1]], match[2] or "name")

    return re.sub(r"@([tun])(?:\.(op|neutral|fit|make|key)\b)?", part, template)


def _literal(element, value):
    if element is BOOL:
        return str(value).lower()
    if not np.isfinite(float(value)):
        return f"({'-' * (value < 0)}{element.name}.{abs(value)})"
    return f"({value}{element.name})"


def _scalar(random, element, edginess, spread):
    if element is BOOL or random.random() < edginess:
        return random.choice(element.edges)
    return random.randint(0 if element.name[0] == "u" else -2, spread)


def argument(random, type, size):
    """A value with about `size` elements in all."""
    edginess, spread = random.choice([0, 0, 0.05, 0.4]), random.choice([2, 9, 9, 120])

    def nested(depth, size):
        if depth == 0:
            return _scalar(random, type.element, edginess, spread)
        lengths = [1] * size if depth == 1 else _row_lengths(random, size)
        return [nested(depth - 1, length) for length in lengths]

    if not type.regular:
        return nested(type.depth, random.randint(size // 2, size))
    shape = []
    for _ in range(type.depth - 1):
        shape.append(random.randint(min(size, 1), 2 * int(size ** (1 / type.depth))))
    shape.append(size // max(1, int(np.prod(shape))))
    random.shuffle(shape)
    values = [nested(0, 1) for _ in range(np.prod(shape))]
    name = type.element.name
    dtype = "bool" if name == "bool" else f"{name[0]}{int(name[1:]) // 8}"
    return np.array(values, dtype).reshape(shape)


def _row_lengths(random, total):
    """Runs of short, empty and long rows, and of those that end at the edge of a vector or tile."""
    kinds = [[0, 1, 2, 3, 5], [1], [7, 8, 9, 15, 16, 17], [31, 32, 33, 63, 64], [total // 2 + 1]]
    kinds, lengths = random.sample(kinds, random.randint(1, 3)), []
    while total > 0:
        lengths += [0] * random.choice([0] * 12 + [1, 2, min(total, 40)])
        kind = random.choice(kinds)
        for _ in range(random.randint(1, 8)):
            lengths.append(min(total, random.choice(kind)))
            if (total := total - lengths[-1]) == 0:
                break
    return lengths + [0] * random.choice([0, 0, 1, 3])
