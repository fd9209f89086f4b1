"""Write docs/benchmarks.md, whose prose is in page.md, and the README's headline."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import chart
from catalog import BEYOND_LCE, CONVERTERS, MICRO, MICRO_COLUMNS, REPORTED, ZOO

Figures = dict[str, Any]
Ratios = dict[str, float]
MODELS = (*ZOO, *REPORTED)
COMPARED = [name for name in MODELS if name not in BEYOND_LCE]
PATHS = {"avx512": "AVX-512", "avx2": "AVX2", "neon": "NEON", "portable": "Portable"}
DOCS = Path(__file__).parent.parent / "docs"


def write(results: Figures, hardware: str) -> None:
    conversions, latency = results["conversions"], results["latency"]
    ratios = {
        "File size": _shares(conversions, "bytes"),
        "Latency": {name: _fastest(latency[name]) / latency[name]["LCE"] for name in COMPARED},
        "Conversion time": _shares(conversions, "seconds"),
        "Conversion memory": _shares(conversions, "peak"),
    }
    chart.draw(ratios, DOCS / "benchmarks.svg")
    headline, readme = _headline(ratios), DOCS.parent / "README.md"
    readme.write_text(re.sub(r"\| Share of LCE's.*(\n\|.*)*", headline, readme.read_text()))
    start_up, calls = results["start_up"], results["call_overhead"]
    text = Path(__file__).with_name("page.md").read_text()
    (DOCS / "benchmarks.md").write_text(
        text.format(
            hardware=hardware,
            headline=headline,
            sizes=_sizes(conversions),
            latency=_latency(latency),
            rivals=f"{results['rivals']['ours'] / results['rivals']['MobileNet']:.2f}",
            paths=_paths(latency),
            overhead=f"{calls['predict'] - calls['invoke']:.1f} µs to the {calls['invoke']:.1f} µs",
            widths=_widths(results["widths"]),
            planes=_planes(results["planes"]),
            dorefa=f"{_fastest(latency['DoReFaNet']) / latency['DoReFaNet']['stock']:.2f}",
            litert=_litert(results["litert"]),
            **_firmware(results["firmware"]),
            browser=_browser(results["browser"]),
            **_budgets(results["budgets"]),
            costs=_costs(conversions["QuickNet"]),
            scaling=_runs("Model", results["scaling"]),
            start_up=f"{start_up['ours']:.2f} s to TensorFlow's {start_up['tensorflow']:.1f} s",
            **_tables(results["tables"]),
            **_shrinking(results["shrinking"], conversions["QuickNet"]["lce"]["bytes"]),
        )
    )


def _shares(conversions: Figures, key: str) -> Ratios:
    return {n: conversions[n]["ours"][key] / conversions[n]["lce"][key] for n in COMPARED}


def _fastest(ms: Figures) -> float:
    """On the path that the delegate chooses."""
    return float(next(ms[isa] for isa in PATHS if isa in ms))


def _paths(latency: Figures) -> str:
    binary = [latency[name] for name in COMPARED]
    rows = []
    for isa, title in PATHS.items():
        shares = [ms[isa] / ms["ours on LCE"] for ms in binary if isa in ms]
        figures = [f"{f(shares):.2f}" if shares else "-" for f in (geometric_mean, max)]
        rows.append([title + ("" if shares else ", which this processor lacks"), *figures])
    quicknet = latency["QuickNet"]
    threads = quicknet["two threads"] / _fastest(quicknet)
    return (
        _table(["Instruction set", "Geometric mean", "Worst model"], rows)
        + f"\n\nWith two threads, QuickNet takes {threads:.2f} of its time with one."
    )


def _planes(planes: Figures) -> str:
    titles = {
        f"{form} {isa}": f"{form.capitalize()}, {title}"
        for isa, title in PATHS.items()
        for form in ("planes", "integers")
    }
    return _shares_of_float("Input bits x kernel bits", titles, planes)


def _widths(widths: Figures) -> str:
    titles = PATHS | {"lce": "Default file", "int8": "XNNPACK int8", "narrow": "XNNPACK narrow"}
    titles |= {"onnxruntime": "onnxruntime"}
    return _shares_of_float("Network", titles, widths)


def _shares_of_float(title: str, titles: dict[str, str], runs: Figures) -> str:
    keys = [key for key in titles if key in next(iter(runs.values()))]
    rows = (
        [name, *(f"{ms[key] / ms['float']:.2f}" if key in ms else "-" for key in keys)]
        for name, ms in runs.items()
    )
    return _table([title, *(titles[key] for key in keys)], rows)


def _litert(litert: Figures) -> str:
    shares = {
        name: [runs["litert"][key] / runs["stock"][key] for key in ("bytes", "ms")]
        for name, runs in litert.items()
    }
    shares["Geometric mean"] = list(map(geometric_mean, zip(*shares.values(), strict=True)))
    rows = ([name, *(f"{share:.2f}" for share in both)] for name, both in shares.items())
    return _table(["Model", "File size", "Latency"], rows)


def _firmware(firmware: Figures) -> dict[str, str]:
    ours = {name: [run[key] for key in MICRO_COLUMNS] for name, run in firmware.items()}
    shares = {n: [a / b for a, b in zip(ours[n], peer, strict=True)] for n, peer in MICRO.items()}
    shares["Geometric mean"] = list(map(geometric_mean, zip(*shares.values(), strict=True)))
    rows = ([name, *(f"{share:.2f}" for share in row)] for name, row in shares.items())
    mnist = "{M4:,} instructions on the M4, {RAM:,} bytes of RAM and {Flash:,} of flash"
    return {
        "firmware": _table(["Network", *MICRO_COLUMNS], rows),
        "mnist": mnist.format_map(firmware["MNIST"]),
    }


def _browser(runs: Figures) -> str:
    titles = {"ours": "Generated C", "peer": "LiteRT.js"}
    rows = (
        [titles[key], f"{run['bytes']:,}", f"{run['gzipped']:,}", _digits(run["us"])]
        for key, run in runs.items()
    )
    return _table(["Route", "Download, bytes", "With gzip", "Latency, µs"], rows)


def _budgets(budgets: Figures) -> dict[str, str]:
    single, search, lossless = budgets["single"], budgets["search"], budgets["lossless"]
    points = (
        [(run["bytes"], run["accuracy"]) for run in each.values()] for each in (search, single)
    )
    chart.draw_budgets(next(points), next(points), lossless["accuracy"], DOCS / "budgets.svg")
    rows = []
    for limit, run in search.items():
        fitting = [passes for passes in single if single[passes]["bytes"] <= int(limit)]
        best = max(fitting, key=lambda passes: single[passes]["accuracy"], default=None)
        rival = [f"{single[best]['accuracy']:.2%}", f"`{best}`"] if best else ["-", "None fits"]
        rows.append([f"{int(limit):,}", f"{run['bytes']:,}", f"{run['accuracy']:.2%}", *rival])
    return {
        "budgets": _table(["Budget", "File", "Accuracy", "Best single pass", "Which"], rows),
        "unshrunk": f"{lossless['bytes']:,} bytes and {lossless['accuracy']:.2%}",
    }


def _headline(ratios: dict[str, Ratios]) -> str:
    zoo = [name for name in ZOO if name in COMPARED]
    groups = {f"{len(zoo)} Larq Zoo models": zoo, "4 with Dense or Conv1D layers": REPORTED}
    rows = (
        [label, *(f"{geometric_mean(r[name] for name in group):.2f}" for r in ratios.values())]
        for label, group in groups.items()
    )
    return _table(["Share of LCE's", *ratios], rows)


def _sizes(conversions: Figures) -> str:
    def cells(figures: Figures) -> list[str]:
        return [f"{figures['ours']['summary']:,}", *_each(figures, lambda run: f"{run['bytes']:,}")]

    return _by_model(["Larq's summary", "Ours", "LCE", "Stock"], conversions, cells)


def _latency(latency: Figures) -> str:
    tuned = [isa for isa in PATHS if isa in latency[MODELS[0]] and isa != "portable"]
    titles = {isa: PATHS[isa] for isa in tuned}
    titles |= {"ours on LCE": "On LCE", "LCE": "LCE's file", "stock": "Stock file"}

    def cells(ms: Figures) -> list[str]:
        times = (_digits(ms[key]) if key in ms else "-" for key in titles)
        return [*times, f"{_fastest(ms) / ms['limit']:.1f}"]

    return _by_model([*titles.values(), "Times its limit"], latency, cells)


def _costs(quicknet: Figures) -> str:
    ours, lce, stock = (_cost(quicknet[each]) for each in CONVERTERS)
    return f"{ours},\nwhere LCE's converter takes {lce}, and the stock one {stock}"


def _cost(run: Figures) -> str:
    return f"{run['seconds']:.1f} s and {_megabytes(run['peak'])} MB"


def _runs(title: str, runs: Figures) -> str:
    rows = ([name, f"{run['seconds']:.2f}", _megabytes(run["peak"])] for name, run in runs.items())
    return _table([title, "Seconds", "Peak MB"], rows)


def _tables(tables: Figures) -> dict[str, str]:
    encodings = (
        [name, _megabytes(run["bytes"]), _megabytes(run["running"])]
        for name, run in tables.items()
        if "running" in run
    )
    return {
        "encodings": _table(["Encoding", "File MB", "Peak MB when run"], encodings),
        "casting": _cost(tables["command"]),
    }


def _shrinking(shrinking: Figures, quicknet_by_lce: int) -> dict[str, str]:
    int8 = shrinking["quantize"]["bytes"]
    return {
        "clustering": f"{shrinking['cluster']['seconds']:.1f} s",
        "int8": f"{int8:,} bytes, {int8 / quicknet_by_lce:.2f} of LCE's file",
    }


def _each(figures: Figures, cell: Callable[[Any], str]) -> list[str]:
    return [cell(figures[converter]) if converter in figures else "-" for converter in CONVERTERS]


def _by_model(titles: list[str], figures: Figures, cells: Callable[[Figures], list[str]]) -> str:
    return _table(["Model", *titles], ([name, *cells(figures[name])] for name in MODELS))


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(titles) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (titles, rule, *rows))


def _digits(number: float) -> str:
    return f"{number:.3g}" if number < 100 else f"{number:.0f}"


def _megabytes(count: int) -> str:
    return f"{count / 1e6:,.0f}"
