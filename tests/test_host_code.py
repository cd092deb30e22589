"""The host program's own arithmetic."""

from itertools import product

import dpc


def test_integer_arithmetic_is_the_interpreters():
    source = """
    entry main (a: i64) (b: i64) =
      let (c, d) = (i8.i64 a, i8.i64 b | 1)
      in (a + b, a - b, a * b, -a, a / b, a % b, c / d, c % d,
          i64.u64 (u64.i64 a), i32.bool (a < b))
    """
    host, reference = (dpc.compile(source, backend).main for backend in ("cpu", "interp"))
    edges = -(2**63), -128, -7, -1, 2, 127, 2**63 - 1
    for a, b in product((0, *edges), edges):
        assert repr(host(a, b)) == repr(reference(a, b))
