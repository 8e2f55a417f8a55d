"""The benchmark's table and chart."""

import re
from statistics import median
from typing import NamedTuple

from contestants import COPY, OURS, STOCK

_TIMES = {"µs": 1e6, "ms": 1e3, "MB": 1e-6}
_COLUMNS = (OURS, STOCK, "nanotoken", "tokie", "tokenizers 1.0", "snaptokens", "fastokens", "gigatoken", "splintr")


class Result(NamedTuple):
    title: str
    unit: str
    threads: int
    rates: dict[str, list[float]]  # by contestant, the amount per second in each run


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def with_spread(values: list[float]) -> str:
    """The median, give or take half the range of the runs."""
    return f"{figure(median(values))} ±{(max(values) - min(values)) / 2 / median(values):.0%}"


def _cell(result: Result, name: str) -> str:
    rates = result.rates.get(name)
    return with_spread([_TIMES[result.unit] / r if result.unit in _TIMES else r for r in rates]) if rates else ""


def _ratio(result: Result, names: list[str]) -> str:
    rates = [median(result.rates[name]) for name in names if name in result.rates]
    return f"{figure(median(result.rates[OURS]) / max(rates))}×" if rates else ""


def print_table(results: list[Result]) -> None:
    header = ["Workload", "Unit", "Threads", *_COLUMNS, "Other", "Against stock", "Against the next best"]
    rows = [header, ["---"] * len(header)]
    order = list(dict.fromkeys(result.title for result in results))
    for result in sorted(results, key=lambda result: order.index(result.title)):
        others = ", ".join(f"{name} {_cell(result, name)}" for name in result.rates if name not in _COLUMNS)
        rivals = [name for name in result.rates if name not in (OURS, COPY)]
        cells = [_cell(result, name) for name in _COLUMNS]
        rows.append(
            [
                result.title,
                result.unit,
                str(result.threads),
                *cells,
                others,
                _ratio(result, [STOCK]),
                _ratio(result, rivals),
            ]
        )
    print("", *("| " + " | ".join(row) + " |" for row in rows), sep="\n")


def draw_chart(results: list[Result], path: str) -> None:
    from matplotlib.figure import Figure

    bulk = [result for result in results if "bulk ids" in result.title.lower()]
    # A row for each tokenizer, and a column for each corpus.
    cells = {result.title: result.title.rpartition(", ")[::2] for result in bulk}
    rows, columns = ([*dict.fromkeys(names)] for names in zip(*cells.values(), strict=True))
    chart = Figure(figsize=(3.6 * len(columns), 2.6 * len(rows)), layout="constrained")
    for title, (row, column) in cells.items():
        axes = chart.add_subplot(len(rows), len(columns), rows.index(row) * len(columns) + columns.index(column) + 1)
        runs = [result for result in bulk if result.title == title]
        names = [name for name in _COLUMNS if name in runs[0].rates]
        height = 0.8 / len(runs)
        for index, run in enumerate(runs):
            places = [place - 0.4 + (index + 0.5) * height for place in range(len(names))]
            bars = axes.barh(
                places, [median(run.rates[name]) for name in names], height, label=f"{run.threads} thread(s)"
            )
            axes.bar_label(bars, fmt=figure, padding=2, fontsize=8)
        axes.set_yticks(range(len(names)), names)
        axes.invert_yaxis()
        axes.margins(x=0.12)
        axes.set(title=re.sub("^Bulk ids", "BERT", title).replace(": bulk ids", ""), xlabel="MB/s")
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    chart.savefig(path, dpi=110)
