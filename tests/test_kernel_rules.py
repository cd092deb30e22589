"""Each rule of the simplifier and each rule of its ranges, on random and edge values."""

from itertools import product
from random import Random

import numpy as np
import pytest

from dpc.gpu import kernel as ir
from dpc.gpu import rewriter
from dpc.gpu.builder import Builder
from dpc.gpu.checker import check
from dpc.gpu.ranges import WHOLE, Range, exactly, of_operation
from dpc.gpu.rules import RULES
from dpc.gpu.simplify import simplify
from dpc.lang.evaluate import evaluate
from dpc.lang.prims import COMPARISONS, Op, Prim, well_typed
from dpc.runtime.sim import SimBackend

THREADS = 128
WHOLES = [prim for prim in Prim if not prim.is_float]
EDGES = [sign * 2**bits + by for bits in (7, 8, 31, 32, 63) for sign in (1, -1) for by in (-1, 0)]


def number(random, prim):
    """Small, at the edge of some type, or anything."""
    if prim.is_float:
        return random.choice([0.0, -0.0, 1.0, -2.5, 2.0**40, np.inf, -np.inf, np.nan])
    low, high = WHOLE[prim][:2]
    small = random.choice([0, 0, 1, -1, 2, 3, 4, -4, 7, 8, -8, 15, 31, 32, 100])
    chosen = random.choice([small] * 3 + [random.choice(EDGES), random.randint(low, high)])
    return min(max(chosen, low), high)


def some_range(random, prim):
    """A range, and members of it that include its ends."""
    low, high = sorted(number(random, prim) for _ in range(2))
    modulus = random.choice([1, 1, 2, 3, 4, 12, 16])
    steps = (high - low) // modulus
    if not steps or random.random() < 0.2:
        return exactly(low), [low]
    taken = [0, 1, steps - 1, steps, min(max(-low // modulus, 0), steps), random.randint(0, steps)]
    members = [low + modulus * step for step in taken]
    return Range(low, low + modulus * steps, modulus, low % modulus), members


@pytest.mark.parametrize("prim", WHOLES, ids=str)
def test_a_range_holds_every_result(prim):
    random = Random(str(prim))
    signatures = [(prim,), (prim, prim), (Prim.BOOL, prim, prim)]
    cases = [case for case in product(Op, signatures, WHOLES) if well_typed(*case)]
    for op, prims, result in cases * 25:
        ranges, members = zip(*(some_range(random, p) for p in prims), strict=True)
        grids = np.meshgrid(*(np.array(xs, p.dtype) for xs, p in zip(members, prims, strict=True)))
        low, high, modulus, remainder = known = of_operation(op, ranges, prim, result)
        assert known.within(WHOLE[result])
        for value in set(evaluate(op, result, *grids).ravel().tolist()):
            assert low <= value <= high, (op, ranges)
            assert (value - remainder) % modulus == 0 if modulus else value == remainder


class Instances(Builder):
    """A kernel that stores instances of patterns, over operands of many ranges and spreads."""

    def __init__(self, random):
        super().__init__("instances", THREADS, 32)
        self.random, self.results = random, 0
        self._inputs = {prim: self.memory_param("input", prim, False) for prim in Prim}
        self._output = self.memory_param("output", Prim.F64, True)
        self._bits = self.memory_param("bits", Prim.I64, True)
        self._thread = self.locate(ir.Coordinate.THREAD)

    def operand(self, letter, prim):
        random = self.random
        if letter in "cd" or (letter in "yz" and random.random() < 0.25):
            return self.const(number(random, prim), prim)
        kind = random.choice(["loaded", "widened", "widened", "ramp"])
        if prim.is_integer and kind == "widened" and prim.size > 2:
            return self.operand(letter, random.choice([Prim.I32, Prim.I16, Prim.U8])).cast(prim)
        if prim.is_integer and kind == "ramp" and letter != "u":
            return self.locate(ir.Coordinate.LANE, prim) + self.operand("u", prim)
        uniform = letter == "u" or (letter != "v" and random.random() < 0.3)
        index = self.locate(ir.Coordinate.WARP) if uniform else self._thread
        value = self.load(self._inputs[prim], index + random.randrange(THREADS))
        if prim.is_integer and random.random() < 0.6:
            low, high = sorted(number(random, prim) for _ in range(2))
            value = value.max(low).min(high) * random.choice([1, 1, 8])
        return value

    def instance(self, pattern, prim, letters, source=None):
        """Gives None if a letter would need two types."""
        if isinstance(pattern, int):
            return self.const(pattern, prim)
        if isinstance(pattern, str):
            if pattern not in letters:
                letters[pattern] = self.operand(pattern, prim)
            return letters[pattern] if letters[pattern].prim is prim else None
        op, *parts = pattern
        if op is Op.CAST:
            known = [letters[part].prim for part in parts if part in letters]
            source = source or (known or [self.random.choice(list(Prim))])[0]
        elif op in COMPARISONS:
            source = source or self.random.choice([*Prim, *[Prim.I32, Prim.I64] * 4])
        prims = [source or prim] * len(parts)
        prims[0] = Prim.BOOL if op is Op.SELECT else prims[0]
        args = [self.instance(*pair, letters) for pair in zip(parts, prims, strict=True)]
        return None if None in args else self.compute(op, *args, result=prim)

    def add(self, rule):
        source, op = self.random.choice(list(rule.sources)), rule.pattern[0]
        prim = self.random.choice(list(Prim)) if op is Op.CAST else source
        value = self.instance(rule.pattern, Prim.BOOL if op in COMPARISONS else prim, {}, source)
        if value is not None:
            memory = self._output if value.prim.is_float else self._bits
            self.store(memory, self._thread + THREADS * self.results, value.cast(memory.prim))
            self.results += 1

    def run(self, kernel):
        sim = SimBackend()
        outputs = [sim.zeros(prim, THREADS * self.results) for prim in (Prim.F64, Prim.I64)]
        sim.load(kernel)(1, *map(sim.upload, INPUTS), *outputs)
        return [sim.download(output).tobytes() for output in outputs]


_random = Random(0)
INPUTS = [np.array([number(_random, p) for _ in range(2 * THREADS)], p.dtype) for p in Prim]


def name(pattern):
    return f"({' '.join(map(name, pattern))})" if isinstance(pattern, tuple) else str(pattern)


@pytest.mark.parametrize("rule", RULES, ids=[name(rule.pattern) for rule in RULES])
def test_a_rule_keeps_the_meaning(rule, monkeypatch):
    fired = []
    counting = rule._replace(result=lambda m: fired.append(m) or rule.result(m))
    monkeypatch.setattr(rewriter, "_TABLE", rewriter._by_operation([counting]))
    random = Random(name(rule.pattern))
    for _ in range(200):
        k, so_far = Instances(random), len(fired)
        for _ in range(12):
            k.add(rule)
        after = simplify(before := k.finish())
        if len(fired) > so_far:
            assert k.run(after) == k.run(before)
        if len(fired) >= 8:
            break
    assert len(fired) >= 8


@pytest.mark.parametrize("seed", range(3))
def test_the_rules_keep_the_meaning_together(seed):
    k = Instances(Random(seed))
    for rule in RULES * 2:
        k.add(rule)
    check(after := simplify(before := k.finish()))
    assert k.run(after) == k.run(before)
