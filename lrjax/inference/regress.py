"""`regress`: a formula and a frame to a table of inference."""

import sys
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from formulaic.materializers.types import FactorValues

from lrjax import checks
from lrjax.arrays import Array
from lrjax.inference.formula import FittedFormula
from lrjax.inference.formula_parser import parse_formula
from lrjax.inference.frames import convert_to_frame, select_columns
from lrjax.inference.inputs import resolution_of
from lrjax.inference.model_matrix import EvaluatedTerms, evaluate_factor, has_intercept, select_rows
from lrjax.inference.response import Response
from lrjax.inference.summarize import Options, infer
from lrjax.inference.summary import Summary
from lrjax.objective import Objective


def regress(
    formula: str,
    data: Any,
    *,
    model: str | None = None,
    weights: str | None = None,
    sampling_weights: bool = False,
    offset: str | None = None,
    firth: bool = False,
    link: str = "logit",
    loss: Callable[..., Array] | None = None,
    levels: Sequence[Any] | None = None,
    covariance: str | None = None,
    cluster: str | None = None,
    intervals: str = "wald",
    level: float = 0.95,
) -> Summary:
    """Fit by maximum likelihood, with standard errors, tests and intervals.

    The formula is evaluated on all rows, in the caller's scope. Rows in which the response, a term,
    the weight or the cluster is missing are then dropped, and counted in the output. The other
    arguments are those of `summarize`.

    Args:
        formula: Such as `"admit ~ gre + np.log(gpa) + C(rank) * sex"`, in formulaic's language. It
            is run as Python, and may name your own functions. `.` is every other column.
        data: A pandas, polars or Arrow frame, or a dict of columns.
        model: `"logistic"`, `"softmax"` or `"ordinal"`. None takes it from the response: ordinal
            for an ordered Categorical, logistic for two values or proportions, and softmax for
            more words.
        weights: The column of counts: a 2 is a repeated row, or a proportion's two trials.
        offset: A column that is added to `x @ coef`. `offset(...)` in the formula does the same.
        link: `"logit"`, `"probit"` or `"cloglog"`.
        loss: A custom loss, as in `Objective`.
        levels: The response's values in order. The first is the baseline, or the lowest, and of
            two the last is the event. None is a Categorical's own order, or else sorted order.
        cluster: The column that groups dependent rows.

    >>> import lrjax
    >>> data = {"dose": [0, 1, 2, 3], "cured": [0.1, 0.3, 0.6, 0.9], "n": [10, 10, 10, 10]}
    >>> fit = lrjax.regress("cured ~ dose", data, weights="n")
    >>> fit.table.loc["dose", ["coef", "se", "odds_ratio"]].round(3).tolist(), round(fit.aic, 2)
    ([1.424, 0.433, 4.153], 42.79)
    """
    options = Options(firth, covariance, intervals, level, sampling_weights)
    frame, caller = convert_to_frame(data), sys._getframe(1)
    option_columns = [name for name in (weights, cluster, offset) if name is not None]
    if not all(isinstance(name, str) for name in option_columns):
        raise TypeError("weights, cluster and offset are names of the data's columns.")
    variables = ChainMap(caller.f_locals, caller.f_globals)
    parsed = parse_formula(formula, frame, variables, offset, option_columns)
    predictors = [*parsed.factors.values(), *parsed.offsets]
    predictor_set = {name for factor in predictors for name in factor.expression.column_names}
    selected = select_columns(
        frame, [*parsed.response.expression.column_names, *sorted(predictor_set), *option_columns]
    )
    predictor_columns = [name for name in frame.columns.tolist() if name in predictor_set]

    labels = evaluate_factor(parsed.response, selected)
    if isinstance(labels.values, FactorValues | dict) or np.ndim(labels.values) > 1:
        raise ValueError(
            f"The response must be one column, not {parsed.response.name}. To set the order of "
            "its values, pass levels=."
        )
    terms = EvaluatedTerms.from_frame(parsed, selected)
    is_missing = labels.is_missing | terms.is_missing
    if cluster is not None:
        is_missing |= selected[cluster].isna().to_numpy()
    row_weights = np.ones(len(frame))
    if weights is not None:
        row_weights = np.asarray(checks.as_numbers(selected[weights], "weights"), np.float64)
        is_missing |= np.isnan(row_weights)
    row_mask = ~is_missing & (row_weights != 0)
    if not row_mask.any():
        raise ValueError("No row is left: each has a missing value or a weight of zero.")

    y = select_rows(labels.values, row_mask).rename(parsed.response.name)
    response = Response.of(y, model, link, levels)
    if parsed.offsets and response.model.product_shape:
        raise ValueError("One offset for all classes would change nothing under softmax.")
    spec, features = terms.fit_encoding(row_mask, response.model)
    resolution = resolution_of(frame.dtypes[predictor_columns])
    fit_intercept = has_intercept(spec) or response.model.has_cutpoints
    if not (fit_intercept or features.X.shape[1]):
        raise ValueError(f"The formula {formula!r} has no coefficient to estimate.")
    return infer(
        Objective(response.model, loss, fit_intercept=fit_intercept),
        features,
        response.y,
        None if weights is None else row_weights[row_mask],
        None if cluster is None else selected[cluster][row_mask],
        FittedFormula(parsed, spec, selected[predictor_columns][row_mask], features, resolution),
        options,
        response=parsed.response.name,
        classes=response.classes,
        dropped_weights=row_weights[is_missing],
    )
