"""The benchmark's table and chart."""

from statistics import median
from typing import NamedTuple

from contestants import COPY, OURS, STOCK

_TIMES = {"µs": 1e6, "ms": 1e3, "MB": 1e-6}
_COLUMNS = (OURS, STOCK, "nanotoken", "tokie", "tokenizers 1.0", "snaptokens", "fastokens", "gigatoken", "splintr")
_LEGEND = (OURS, "the fastest other library", "transformers")
_COLORS = ("tab:blue", "tab:orange", "tab:gray")


class Result(NamedTuple):
    title: str
    unit: str
    threads: int
    rates: dict[str, list[float]]  # by contestant, the amount per second in each run


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def with_spread(values: list[float]) -> str:
    """The median, give or take half the range of the runs."""
    spread = (max(values) - min(values)) / 2 / median(values)
    return figure(median(values)) + (f" ±{spread:.0%}" if len(values) > 1 else "")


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
    """A panel for each corpus and count of threads. In it, each tokenizer has our bar, the best peer's and stock's."""
    from matplotlib.figure import Figure

    cells = {}
    for result in results:
        work, _, corpus = result.title.rpartition(", ")
        if work.lower().endswith("bulk ids"):
            cells[result.threads, corpus, work.rpartition(":")[0] or "BERT"] = result.rates
    counts, corpora, models = ([*dict.fromkeys(names)] for names in zip(*cells, strict=True))
    chart = Figure(figsize=(3.2 * len(corpora), (0.55 * len(models) + 0.9) * len(counts)), layout="constrained")
    panels = chart.subplots(len(counts), len(corpora), sharey=True, squeeze=False)
    for (threads, corpus, model), runs in cells.items():
        axes = panels[counts.index(threads), corpora.index(corpus)]
        rates = {name: median(runs[name]) for name in _COLUMNS if name in runs}
        peer = max(rates.keys() - {OURS, STOCK}, key=rates.get, default=None)
        for step, (name, color, label) in enumerate(zip((OURS, peer, STOCK), _COLORS, _LEGEND, strict=True)):
            if name in rates:
                bar = axes.barh(models.index(model) + 0.29 * (step - 1), rates[name], 0.27, color=color, label=label)
                axes.bar_label(bar, [figure(rates[name]) + f" {name}" * (name == peer)], padding=2, fontsize=8)
        axes.set(title=f"{corpus.capitalize()}, {threads} thread{'s' * (threads > 1)}", xlabel="MB/s")
        axes.margins(x=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0, 0].set_yticks(range(len(models)), models)
    panels[0, 0].invert_yaxis()
    bars, labels = panels[0, 0].get_legend_handles_labels()
    named = dict(zip(labels, bars, strict=True))
    chart.legend(named.values(), named, loc="outside upper center", ncols=len(named), frameon=False)
    chart.savefig(path, dpi=100)
