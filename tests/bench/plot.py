"""Draws reports of `outboard bench --json`: speed against native, and copies by their size."""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

COLOURS = {"native": "#555555", "ring": "#0072b2", "drop-in": "#56b4e9", "grpc": "#e69f00"}


def speed(metric: dict[str, Any], ratio: float) -> float:
    return 1 / ratio if metric["kind"] == "time" else ratio


def draw_speeds(axes: Axes, metrics: list[dict[str, Any]]) -> None:
    """The rows that have a target against native, with the middle half of the samples."""
    rows = [m for m in metrics if m["target"] and m["target"]["of"] == "ratio"]
    rows = [m for m in rows if m["sides"]["native"]]
    for side, shift in ("ring", -0.2), ("drop-in", 0.0), ("grpc", 0.2):
        own = {place + shift: m for place, m in enumerate(rows) if m["sides"][side]}
        for place, metric in own.items():
            figure, native = metric["sides"][side], metric["sides"]["native"]["median"]
            spread = [speed(metric, figure[key] / native) for key in ("p25", "p75")]
            axes.plot(spread, [place] * 2, color=COLOURS[side])
        speeds = [speed(m, m["sides"][side]["ratio"]) for m in own.values()]
        axes.plot(speeds, list(own), "o", markersize=4, color=COLOURS[side], label=side)
    targets = [speed(m, m["target"]["limit"]) for m in rows]
    axes.plot(targets, range(len(rows)), "|", markersize=13, color="black", label="target")
    axes.axvline(1, color=COLOURS["native"], linewidth=0.8)
    axes.set_yticks(range(len(rows)), [m["title"] for m in rows])
    axes.invert_yaxis()
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel("Speed against native; further right is faster")
    axes.legend(frameon=False)


def draw_copies(axes: Axes, metrics: list[dict[str, Any]]) -> None:
    for memory, line in ("pinned", "--"), ("ordinary", "-"):
        rows = [m for m in metrics if m["id"].startswith(f"sizes_{memory}_to_")]
        for side in "native", "ring", "grpc":
            rates = [m["sides"][side]["median"] for m in rows]
            axes.plot(rates, line, color=COLOURS[side], label=f"{side}, {memory}")
        axes.set_xticks(range(len(rows)), [" ".join(m["title"].split()[:2]) for m in rows])
    axes.tick_params(axis="x", labelrotation=45)
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.set_ylabel("GB/s to the device, with the wait")
    axes.legend(frameon=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", type=Path, nargs="+", help="of one device")
    parser.add_argument("image", type=Path, help="its suffix picks the format: .svg or .png")
    arguments = parser.parse_args()
    reports = [json.loads(path.read_text()) for path in arguments.reports]
    metrics = [metric for report in reports for metric in report["metrics"]]

    mpl.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "outboard"})
    figure = Figure(figsize=(11, 5.5), layout="constrained")
    figure.suptitle(reports[0]["device"]["name"], parse_math=False)
    grid = figure.add_gridspec(1, 2, width_ratios=[5, 4])
    draw_speeds(figure.add_subplot(grid[0]), metrics)
    draw_copies(figure.add_subplot(grid[1]), metrics)
    figure.savefig(arguments.image, metadata={"Date": None})


if __name__ == "__main__":
    main()
