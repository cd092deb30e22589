#!/usr/bin/env python3
"""Prints the JSON of run.py as a Markdown table, and draws it as a chart."""

import argparse
import json
import math
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from contestant import Outcome
from report import Row, Table, geomeans, number

TIMES = {"dpc": "dpc", "futhark": "Futhark", "numba": "Numba", "library": "Library"}
RATIOS = {"dpc/fut": "dpc / Futhark", "dpc/best": "dpc / best peer"}
FASTER, SLOWER = "#0072b2", "#d55e00"  # These differ for every kind of colour blindness.


def read_rows(path: Path) -> list[Row]:
    return [
        Row(
            *(result[key] for key in ("workload", "group", "dataset", "n", "limit_ms")),
            {name: Outcome(**outcome) for name, outcome in result["outcomes"].items()},
        )
        for result in json.loads(path.read_text())["results"]
    ]


def measured(rows: list[Row], titles: dict[str, str]) -> dict[str, str]:
    return {key: title for key, title in titles.items() if any(r.summary()[key] for r in rows)}


def two_places(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}"


def markdown(rows: list[Row]) -> str:
    """Losses are bold."""

    def cells(figures: dict[str, float | None]) -> list[str]:
        found = [(two_places(figures[key]), (figures[key] or 0) > 1) for key in ratios]
        shares = [number(figures[key], key) for key in bandwidth]
        return [f"**{text}**" if is_loss else text for text, is_loss in found] + shares

    times = {key: title for key, title in TIMES.items() if any(row.column(key) for row in rows)}
    ratios, bandwidth = measured(rows, RATIOS), measured(rows, {"bw:dpc": "Of bandwidth"})
    titles = [*times.values(), *ratios.values(), *bandwidth.values()]
    lines = [["Workload", *titles], ["---"] + ["--:"] * len(titles)]
    for row in rows:
        lines.append([row.label, *(Table.cell(row, key) for key in times), *cells(row.summary())])
    for group, means in geomeans(rows).items():
        lines.append([f"Geometric mean, {group}", *[""] * len(times), *cells(means)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def draw_bars(axes: Axes, ratios: list[float | None], reach: int) -> None:
    """Bars start at 1 on a logarithmic axis, so twice as slow is as long as twice as fast."""
    for at, ratio in enumerate(ratios):
        if ratio is None:
            axes.text(0, at, " no time", va="center", color=SLOWER)
        else:
            bar = axes.barh(at, math.log2(ratio), 0.7, color=SLOWER if ratio > 1 else FASTER)
            axes.bar_label(bar, [two_places(ratio)], padding=3)
    powers = range(-reach, reach + 1, math.ceil(reach / 4))
    axes.set_xticks(powers, [f"1/{2**-p}" if p < 0 else str(2**p) for p in powers])
    axes.set_xlim(-1.25 * reach, 1.25 * reach)
    axes.set_xlabel("← dpc is faster        dpc is slower →")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.grid(axis="x", color="0.9")
    axes.set_axisbelow(True)
    axes.tick_params(length=0, labeltop=True)
    axes.spines[:].set_visible(False)


def chart(rows: list[Row]) -> Figure:
    lines, breaks = [], []
    for group, means in geomeans(rows).items():
        lines += [(row.label, row.summary()) for row in rows if row.group == group]
        lines.append((f"geometric mean, {group}", means))
        breaks.append(len(lines) - 1)
    titles = measured(rows, RATIOS)
    columns = {title: [figures[key] for _, figures in lines] for key, title in titles.items()}
    reach = max(abs(math.log2(ratio or 1)) for ratios in columns.values() for ratio in ratios)
    figure = Figure((2 + 3.5 * len(columns), 1 + 0.19 * len(lines)), layout="constrained")
    panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for axes, (title, ratios) in zip(panels, columns.items(), strict=True):
        draw_bars(axes, ratios, max(1, math.ceil(reach)))
        axes.set_title(f"Time, {title}")
        for at in breaks:
            axes.axhspan(at - 0.5, at + 0.5, color="0.93", zorder=0)
    panels[0].set_yticks(range(len(lines)), [label for label, _ in lines])
    panels[0].set_ylim(len(lines) - 0.4, -0.6)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="what `run.py --json` wrote")
    parser.add_argument("chart", type=Path, nargs="?", help="a .svg or .png file to draw")
    options = parser.parse_args()
    rows = read_rows(options.json)
    if options.chart and not measured(rows, RATIOS):
        parser.error(f"{options.json} has no workload with times for both dpc and a peer")
    print(markdown(rows))
    if options.chart:
        # The same results give the same file.
        matplotlib.rcParams.update({"font.size": 8, "svg.hashsalt": "dpc", "svg.fonttype": "none"})
        chart(rows).savefig(options.chart, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
