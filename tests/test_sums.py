"""Sum types in entry points, through Python and the command."""

import numpy as np
import pytest

import dpc
from dpc.cli import main as command

TYPES = "type opt 't = #some t | #none\ntype shape = #dot | #box f32 f32\n"
HALVE = """
def halve (x: opt i32) : opt i32 =
  match x case #some n -> if n % 2 == 0 then #some (n / 2) else #none
          case #none -> #none
"""


def entry(text, backend="interp"):
    return dpc.compile(f"{TYPES}{HALVE}def main {text}", backend).main


def test_one_value_is_a_name_or_a_pair():
    halve = entry("= halve")
    assert [halve(("#some", 6)), halve(("#some", 3)), halve("#none")] == [
        ("#some", 3),
        "#none",
        "#none",
    ]
    assert entry("(r: {s: shape}) = r")({"s": ("#box", (1, 2))}) == {"s": ("#box", (1, 2))}


def test_an_array_is_a_dict_of_columns(backend):
    halve = entry("= map halve", backend)
    once = halve([("#some", 12), "#none", ("#some", 2)])
    assert (once["tag"].tolist(), once["#none"], once["#some"][0]) == ([1, 0, 1], (), 6)
    assert halve(once)["tag"].tolist() == [1, 0, 0]


def test_ragged_rows_hold_them(backend):
    halve = entry("(rows: [][?](opt i32)) = map (map halve) rows", backend)
    rows = dpc.Ragged.from_lists([[("#some", 4), "#none"], [], [("#some", 2)]])
    once = halve(rows)
    assert once.tolist() == [[("#some", 2), "#none"], [], [("#some", 1)]]
    if backend != "interp":
        twice = dpc.to_host(halve(dpc.to_device(once, backend)))
        assert twice.tolist() == [[("#some", 1), "#none"], [], ["#none"]]


def test_an_array_of_names_is_accepted():
    assert entry("(xs: [](#a | #b)) = map (== #b) xs")(np.array(["#b", "#a"])).tolist() == [1, 0]


FIRST = "match x case #some v -> v[0] case #none -> -1"


@pytest.mark.parametrize(
    ("text", "args", "expected"),
    [
        (f"(x: opt ([2]i32)) = {FIRST}", ["#none"], -1),
        (f"[n] (x: opt ([n]i32)) (_: [n]i32) = {FIRST}", ["#none", [1, 2]], -1),
        (
            f"(xs: [](opt ([?]i32))) = map (\\x -> {FIRST}) (xs : [](opt ([]i32)))",
            [["#none", ("#some", [7])]],
            [-1, 7],
        ),
        ("[n] (_: #a ([n]i32) | #b ([n]i32)) = n", [("#b", [1, 2])], 2),
        (f"(xs: [](opt ([2]i32))) = map (\\x -> {FIRST}) xs", [["#none", "#none"]], [-1, -1]),
        (f"(xs: [](opt ([]i32))) = map (\\x -> {FIRST}) xs", [["#none", ("#some", [7])]], [-1, 7]),
    ],
)
@pytest.mark.parametrize("backend", ["interp", "cpu"])
def test_the_sizes_of_an_absent_payload_do_not_count(text, args, expected, backend):
    assert entry(text, backend)(*args).tolist() == expected


def test_the_sizes_of_a_payload_that_is_there_are_checked():
    with pytest.raises(dpc.RunError, match="size 1, not 2"):
        entry("(xs: [](opt ([2]i32))) = xs")(["#none", ("#some", [1])])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (["#none", "#sum"], r"xs\[1\]: `#sum` is not a constructor of #none \| #some i32"),
        (["#some"], r"xs\[0\]: `#some` needs a payload"),
        ([("#none", 1)], r"xs\[0\]: `#none` takes no payload"),
        ([3], r"xs\[0\]: expected a constructor"),
        ([("#some", 0.5)], r"xs\[0\].#some: expected i32, got 0.5"),
        ({"tag": [2], "#some": [0]}, "xs: no constructor has the tag 2: 0 is #none, 1 is #some"),
    ],
)
def test_a_bad_value_names_its_parameter(value, message):
    with pytest.raises((TypeError, ValueError), match=message):
        entry("(xs: [](opt i32)) = xs")(value)


def test_the_command_reads_and_prints_literals(tmp_path, capsys):
    path = tmp_path / "p.dp"
    path.write_text(f"{TYPES}def main (x: opt i32) (ys: [](opt shape)) = (x, ys)")
    run = ["run", str(path), "--backend", "interp"]
    assert command([*run, "#some 3", "[#none, #some #dot, #some (#box 1 -2)]"]) == 0
    expected = "#some 3i32\n[#none, #some #dot, #some (#box 1.0f32 (-2.0f32))]\n"
    assert capsys.readouterr().out == expected
    assert command([*run, "#sum 3", "[]"]) == 1
    message = capsys.readouterr().err
    assert "bad argument for `x`" in message
    assert "expected a constructor of #none | #some i32, found `#sum`" in message
