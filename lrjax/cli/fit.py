"""`lrjax fit`."""

import warnings
from argparse import Namespace
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

import lrjax
from lrjax import checks
from lrjax.cli.destinations import prepare_output_directory, require_model_path
from lrjax.cli.fit_report import METRICS_HEADER, OUTPUT_FILES, FitReport
from lrjax.cli.fitting import fit_rows, infer_rows
from lrjax.cli.output import show, show_reading
from lrjax.cli.rows import Rows, features, hold_out
from lrjax.cli.source import Source, check_levels, device_for, model_for, read
from lrjax.tables.encoding import Columns, Indices, Numeric
from lrjax.tables.learning import count_observations
from lrjax.tables.model import TableModel


def run(arguments: Namespace) -> None:
    device = device_for(arguments)
    source = Source.of(arguments)
    target, model = source.target, model_for(source.target, arguments)
    if (arguments.threshold is not None or arguments.costs) and model.n_classes > 2:
        raise ValueError(f"A threshold is for two classes. {target.name!r} has {model.n_classes}.")
    _check_destinations(arguments)

    weights = source.weights
    if arguments.summary:
        weights = _without_gaps(source, weights, arguments)
    held_out = hold_out(target.y, weights, arguments.test_size, arguments.seed, source.are_counts)
    encoding, done = source.encoding(weights - held_out, arguments)
    X = features(encoding, source.table, may_stream=not (arguments.cv or arguments.summary))
    training, test = (Rows.of(X, source, part) for part in (weights - held_out, held_out))
    if arguments.test is not None:
        test = _test_file(source, encoding, arguments)

    with jax.default_device(device):
        fitting = (infer_rows if arguments.summary else fit_rows)(
            model, training, encoding, source, arguments
        )
    fit = TableModel(model, fitting.params, target.name, target.classes, encoding)
    threshold, costs = arguments.threshold, arguments.costs and tuple(arguments.costs)
    if costs or isinstance(threshold, str):  # chosen on held-out rows, it would flatter them
        threshold = _evaluate(fit, training, threshold=threshold, costs=costs).threshold
    fit = replace(fit, threshold=threshold)
    if arguments.save is not None:
        lrjax.save(fit, arguments.save)

    scores = _evaluate(fit, test if len(test.y) else training, threshold=threshold)
    report = FitReport(fit, fitting, scores, is_held_out=len(test.y) > 0)
    # Files come first, since printing ends early if the output is piped into head.
    saved = [] if arguments.out is None else report.save(arguments.out, training)
    show(
        "Data",
        f"{arguments.file.name}: {training.size:,} rows to fit, {test.size:,} held out, "
        f"{len(encoding.names):,} features",
    )
    show("Weights", *source.describe_weights(arguments))
    show_reading(target, source.table.notes, done)
    report.show(arguments.top)
    if arguments.save is not None:
        print(f"\nSaved the model in {arguments.save}")
    if saved:
        print(f"\nSaved in {arguments.out}: {', '.join(saved)}")


def _check_destinations(arguments: Namespace) -> None:
    inputs, save, out = [arguments.file, arguments.test], arguments.save, arguments.out
    if out is not None:
        prepare_output_directory(out, OUTPUT_FILES, METRICS_HEADER, inputs)
        if save is not None and save.resolve() in [(out / name).resolve() for name in OUTPUT_FILES]:
            raise ValueError(f"--save {save} is one of the files that --out writes.")
    require_model_path(save, inputs)


def _without_gaps(source: Source, weights: np.ndarray, arguments: Namespace) -> np.ndarray:
    """A gap that was filled in would pass for a measurement, and shrink the standard errors."""
    encoding, table = source.encoding(weights, arguments)[0], source.table
    masks = {}
    for column in getattr(encoding, "columns", ()):
        cells = table.columns[column.column]
        is_numeric = isinstance(column, Numeric)
        masks[cells.name] = (
            np.isnan(cells.numbers(table.decimal)) if is_numeric else cells.are_gaps()
        )
    if arguments.cluster is not None:
        if (cluster := table.find(arguments.cluster)) == source.target.name:
            raise ValueError("The target cannot be the cluster.")
        masks[cluster] = table.columns[cluster].are_gaps()
    has_gap = np.any([np.zeros(len(weights)), *masks.values()], axis=0)
    count = partial(count_observations, are_counts=source.are_counts)
    if dropped_count := count(weights[has_gap]):
        counts = Counter({name: count(weights[mask]) for name, mask in masks.items()})
        causes = [f"{name!r} ({total:,})" for name, total in (+counts).most_common()]
        message = (
            f"Left out {checks.counted(dropped_count, 'row')} with a gap, in "
            f"{checks.listed(causes)}. --drop a column to keep its rows."
        )
        if not weights[~has_gap].any():
            raise ValueError(f"No row is complete. {message}")
        table.notes.append(message)
    return np.where(has_gap, 0, weights)


def _test_file(source: Source, encoding: Columns | Indices, arguments: Namespace) -> Rows:
    table, target = read(arguments.test, arguments, like=encoding), source.target
    try:
        other = Source.with_classes(table, table.named(target.name), target.classes, arguments)
        X = features(encoding, table, may_stream=True)
        if callable(X) and isinstance(encoding, Columns):
            encoding.review(table)
        unseen = check_levels(table, arguments)
        rows = Rows.of(X, other, other.weights)
    except ValueError as error:
        raise ValueError(f"In {arguments.test}: {error}") from None
    for message in unseen + table.filled:
        warnings.warn(f"In {arguments.test}: {message}", stacklevel=1)
    return rows


def _evaluate(fit: TableModel, rows: Rows, **rule: Any) -> "lrjax.Report":
    return lrjax.evaluate(
        np.array(fit.classes)[rows.y],
        fit.model.predict_proba(fit.params, rows.X),
        classes=fit.classes,
        sample_weight=rows.weights,
        ordinal=fit.model.has_cutpoints and fit.classes,
        **rule,
    )
