"""A `Summary` as text and as HTML."""

import textwrap
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from lrjax import checks

_WIDTH = 100
_ERRORS = {"model": "Model-based", "robust": "Robust (sandwich)", "cluster": "Cluster-robust"}


def as_text(summary: Any) -> str:
    def wrapped(lines: list[str]) -> str:
        return "\n".join(textwrap.fill(line, _WIDTH) for line in lines)

    table = _cells(summary.table).to_string(index_names=False)
    return "\n\n".join([wrapped(_heading(summary)), table, wrapped(_footing(summary))]).rstrip()


def as_html(summary: Any) -> str:
    def paragraph(lines: list[str]) -> str:
        return f"<p>{'<br>'.join(map(escape, lines))}</p>"

    table = _cells(summary.table).to_html(index_names=False)
    # Those classes keep a notebook from reading two dollar signs as mathematics.
    parts = paragraph(_heading(summary)), table, paragraph(_footing(summary))
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _cells(table: pd.DataFrame) -> pd.DataFrame:
    formats = dict.fromkeys(table, "{:.5g}") | {"z": "{:.2f}", "p": "{:.3g}"}
    columns = [name for name in table if name != "odds_ratio" or table[name].notna().any()]
    cells = {
        name: ["NA" if np.isnan(value) else formats[name].format(value) for value in table[name]]
        for name in columns
    }
    return pd.DataFrame(cells, table.index)


def _heading(summary: Any) -> list[str]:
    model, classes, link = summary.model, summary.classes, getattr(summary.model, "link", "logit")
    kind = type(model).__name__ + f" ({'custom link' if model.has_custom_link else link})" * (
        link != "logit"
    )
    if model.has_cutpoints:
        meaning = f"levels {' < '.join(map(str, classes))}; positive favours the higher"
    elif model.product_shape:
        meaning = f"each class against the baseline, {classes[0]!r}"
    else:
        meaning = f"the event is {classes[1]!r}"
    method = (
        ", by Firth's method" * summary.is_firth + ", with a custom loss" * summary.has_custom_loss
    )
    dropped = f"; {checks.counted(summary.n_dropped, 'row')} dropped for missing values"
    dropped *= bool(summary.n_dropped)
    weights = ["The weights were read as counts of repeated rows, not as sampling weights"]
    clusters = f" in {summary.n_clusters:,} clusters" if summary.n_clusters else ""
    errors, level = _ERRORS[summary.covariance_kind], summary.level * 100
    tests = "Wald" if summary.intervals == "wald" else "profile-likelihood"
    return [
        f"{kind} regression of {summary.response}{method}: {meaning}",
        f"{checks.counted(summary.n_obs, 'observation')}{clusters}{dropped}",
        *weights * summary._has_count_weights,
        f"{errors} errors; {tests} tests and {level:g}% intervals",
    ]


def _footing(summary: Any) -> list[str]:
    if np.isnan(summary.loglik):
        return summary.notes
    fit = (
        f"Log-likelihood {summary.loglik:.3f} (null {summary.null_loglik:.3f}), "
        f"AIC {summary.aic:.2f}, BIC {summary.bic:.2f}, McFadden's R2 {summary.pseudo_r2:.4f}"
    )
    return [fit, *summary.notes]
