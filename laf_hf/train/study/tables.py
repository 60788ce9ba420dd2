"""A study's results as Markdown and LaTeX."""

from collections.abc import Iterator
from typing import Any

from laf_hf.evaluation.latex import tabular
from laf_hf.evaluation.report import Cells, gain_cells, score_format


def markdown(results: dict[str, Any]) -> str:
    """For each test set, the systems against their baselines, and then each setting."""
    return "\n".join(line for name, test in results.items() for line in _section(name, test))


def latex(results: dict[str, Any]) -> str:
    """The same tables, each under a comment with its test set's name."""
    return "\n".join(f"% {name}\n{tabular(*cells)}" for name, test in results.items() for cells in _tables(test))


def _section(name: str, test: dict[str, Any]) -> Iterator[str]:
    yield f"## {name}\n"
    for headings, rows in _tables(test):
        yield from _table(headings, [[cell.replace("|", "\\|") for cell in row] for row in rows])
    signatures = (run["signature"] for item in test["systems"] for row in item["settings"] for run in row["runs"])
    yield from (f"`{signature}`\n" for signature in dict.fromkeys(signatures))


def _tables(test: dict[str, Any]) -> Iterator[Cells]:
    systems = test["systems"]
    qualities = ["BLEU", "chrF", *test["metrics"]]
    for quality in qualities:
        headings = [
            "System",
            "Seeds",
            f"Mean {quality}",
            "Baseline",
            f"Gain at equal {test['lag']}",
            "95% interval",
            "p",
        ]
        rows = [
            [
                item["system"],
                str(len(item["seeds"])),
                _mean(item, quality),
                item["baseline"] or "",
                *_gain(item, quality),
            ]
            for item in systems
        ]
        yield headings, rows
    rows = [
        [
            item["system"],
            f"{row['variant']} {row['setting']}".strip(),
            *(_mean(row, quality) for quality in qualities),
            *(_number(row[key], ".2f") for key in ("AL", "LAAL", "DAL", "length_ratio")),
            _number(row["duplicate_3grams"], ".1%"),
        ]
        for item in systems
        for row in item["settings"]
    ]
    yield ["System", "Setting", *qualities, "AL", "LAAL", "DAL", "Length", "Duplicate 3-grams"], rows


def _gain(item: dict[str, Any], quality: str) -> list[str]:
    found = item if quality == "BLEU" else item.get(f"{quality}_gain_at_equal_lag") or {}
    if "gain" not in found:
        return ["not comparable" if item["baseline"] else "", "", ""]
    compared = found["settings_compared"]
    settings = len(item["settings"])
    gain, *rest = gain_cells(found, quality)
    return [gain + f" ({compared} of {settings} settings)" * (compared < settings), *rest]


def _mean(row: dict[str, Any], quality: str) -> str:
    form = score_format(quality)
    spread = row[f"{quality}_sd"]
    return f"{row[quality]:{form}}" + ("" if spread is None else f" ± {spread:{form}}")


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _table(headings: list[str], rows: list[list[str]]) -> Iterator[str]:
    widths = [max(3, *map(len, column)) for column in zip(headings, *rows, strict=True)]
    for row in (headings, ["-" * width for width in widths], *rows):
        yield f"| {' | '.join(map(str.ljust, row, widths))} |"
    yield ""
