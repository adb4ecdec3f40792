"""A report as text of 80 columns, and as HTML."""

import textwrap
from html import escape
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lrjax.checks import listed
from lrjax.evaluation.wording import count, short_names

if TYPE_CHECKING:
    from lrjax.evaluation.report import Report

_WIDTH = 80
_NAME_WIDTH = 20
_MOST_CLASSES = 30  # beyond this, tables show only the worst
_N_WORST = 10


def as_text(report: "Report") -> str:
    names = short_names(report.classes, _NAME_WIDTH)
    cells = [f"{name:<26}{_score(value):>8}" for name, value in report.metrics.items()]
    half = (len(cells) + 1) // 2
    lines = map("      ".join, zip_longest(cells[:half], cells[half:], fillvalue=""))
    title, confusion = _confusion(report, names)
    if len(confusion.to_string().partition("\n")[0]) > _WIDTH:
        title, confusion = _commonest_mistakes(report, names)
    class_title, by_class = _by_class(report, names)
    parts = [
        textwrap.fill(_heading(report, names), _WIDTH),
        "\n".join(lines),
        title if confusion.empty else f"{title}\n{confusion.to_string()}",
        f"{class_title}\n{by_class.rename(columns={'average_precision': 'ap'}).to_string()}",
        textwrap.fill(_caveats(report, names), _WIDTH),
    ]
    return "\n".join(map(str.rstrip, "\n\n".join(parts).strip().split("\n")))


def as_html(report: "Report") -> str:
    names = short_names(report.classes, 3 * _NAME_WIDTH)
    sections = [
        (_heading(report, names), report.metrics.map(_score).to_frame("value")),
        _confusion(report, names),
        _by_class(report, names),
        (_caveats(report, names), pd.DataFrame()),
    ]
    body = "".join(
        f"<p>{escape(text)}</p>{'' if table.empty else table.to_html()}" for text, table in sections
    )
    # Without these classes, a notebook would set what lies between two $ as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _heading(report: "Report", names: list[str]) -> str:
    size = f"Support {count(report.by_class['support'].sum())} in {len(names):,} classes."
    if len(names) > 2:
        return f"{size} Scores by class are averaged with equal weights."
    rule = "it is the more probable" if report.threshold is None else f"p >= {report.threshold:.6g}"
    return f"{size} Positive: {names[1]}, predicted where {rule}."


def _confusion(report: "Report", names: list[str]) -> tuple[str, pd.DataFrame]:
    if len(names) > _MOST_CLASSES:
        return _commonest_mistakes(report, names)
    axes = pd.Index(names, name="actual"), pd.Index(names, name="predicted")
    return "Confusion matrix", pd.DataFrame(report.confusion.to_numpy(), *axes).map(count)


def _commonest_mistakes(report: "Report", names: list[str]) -> tuple[str, pd.DataFrame]:
    counts = report.confusion.to_numpy()
    actual, predicted = (counts - np.diag(counts.diagonal())).nonzero()
    if len(actual) == 0:
        return "Every row is predicted correctly.", pd.DataFrame()
    shown = np.array(names)
    cells = {"actual": shown[actual], "predicted": shown[predicted]}
    table = pd.DataFrame({**cells, "support": counts[actual, predicted]})
    table = table.nlargest(_N_WORST, "support")
    table = table.assign(support=table["support"].map(count)).set_axis(range(1, len(table) + 1))
    return "The commonest mistakes (.confusion has the whole matrix)", table


def _by_class(report: "Report", names: list[str]) -> tuple[str, pd.DataFrame]:
    title, table = "By class", report.by_class.set_axis(names)
    if len(names) > _MOST_CLASSES:
        title = f"The {_N_WORST} classes with the lowest F1 (.by_class has all {len(names):,})"
        table = table.sort_values(["f1", "support"], ascending=[True, False]).head(_N_WORST)
    return title, table.map(_score, digits=3).assign(support=table["support"].map(count))


def _caveats(report: "Report", names: list[str]) -> str:
    shown, counts = np.array(names), report.confusion.to_numpy()
    notes = [
        f"{problem} class {listed(shown[lacking])}."
        for problem, lacking in [
            ("No row belongs to", ~counts.any(axis=1)),
            ("No row is predicted as", ~counts.any(axis=0)),
        ]
        if lacking.any()
    ]
    if notes:
        notes.append("Undefined scores are shown as - and left out of the averages.")
    if np.isinf(report.metrics["log_loss"]):
        notes.append("log_loss is infinite because a row's own class has a probability of 0.")
    return " ".join(notes)


def _score(value: Any, digits: int = 4) -> str:
    return "-" if np.isnan(value) else f"{value:.{digits}f}"
