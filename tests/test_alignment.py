"""Labelled input is matched by its labels or refused."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

import lrjax
from lrjax import Objective, plots
from lrjax.labels import declared_order
from tests.reference import base_data

X, Y = base_data()
FRAME, LABELS = pd.DataFrame(X, columns=["a", "b", "c"]), pd.Series(Y)
ONES = pd.Series(np.ones(len(Y)))
PLAIN = Objective(lrjax.logistic())
RIDGE = Objective(lrjax.logistic(), penalty=lrjax.L2(1e-3))
PARAMS = lrjax.Params(np.array([1.0, -2.0, 0.5]), np.array(0.1))
CREATE_FRAME = {
    "pandas": pd.DataFrame,
    "polars": pl.from_pandas,
    "arrow table": pa.Table.from_pandas,
    "arrow batch": pa.RecordBatch.from_pandas,
}
FUNCTIONS = {
    "solve": lrjax.solve,
    "train": lrjax.train,
    "path": lrjax.path,
    "cross_validate": lrjax.cross_validate,
    "bootstrap": lrjax.bootstrap,
    "summarize": lrjax.summarize,
    "compare": lambda *arguments, **options: lrjax.compare(*arguments, ["Adam"], **options),
    "sweep": lambda *arguments, **options: lrjax.sweep(
        *arguments, optax.sgd, learning_rates=[0.1], **options
    ),
    "objective": lambda objective, *data, **options: objective(PARAMS, *data, **options),
}


def shuffle_rows(values):
    return values.sample(frac=1, random_state=0)


def compute_weighted_loss(score, label, cost):
    return cost * lrjax.logistic_loss(score, label)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("argument", ["y", "sample_weight", "offset", "row_data"])
def test_functions_reject_a_permuted_index(function, argument):
    if (function, argument) == ("summarize", "row_data"):
        argument = "cluster"
    objective, y, options = RIDGE, LABELS, {argument: shuffle_rows(ONES)}
    if argument == "y":
        y, options = shuffle_rows(LABELS), {}
    elif argument == "row_data":
        objective = Objective(lrjax.logistic(), compute_weighted_loss, lrjax.L2(1e-3))
        options = {"row_data": {"cost": shuffle_rows(ONES)}}
    with pytest.raises(ValueError, match=f"X and {argument}.* have different indexes"):
        FUNCTIONS[function](objective, FRAME, y, **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda y: lrjax.solve(RIDGE, X, y, sample_weight=ONES),
        lambda y: lrjax.solve(RIDGE, [(FRAME, y)]),
        lambda y: lrjax.solve(RIDGE, FRAME, y, device=jax.devices()[:2]),
        lambda y: lrjax.train(RIDGE, X, Y, validation=(FRAME, y)),
        lambda y: lrjax.path(RIDGE, X, Y, validation=(FRAME, y)),
        lambda y: lrjax.bootstrap(RIDGE, FRAME, Y, groups=y),
        lambda y: lrjax.evaluate(y, expit(FRAME.a)),
        lambda y: lrjax.evaluate(LABELS, expit(X[:, 0]), sample_weight=y),
        lambda y: PLAIN.model.predict_proba(PARAMS, FRAME, offset=y),
        lambda y: lrjax.summarize(PLAIN, X, Y, offset=Y * 0).predict(FRAME, offset=y),
        lambda y: lrjax.regress("y ~ a + b", {"y": y, "a": FRAME.a, "b": X[:, 1]}),
        lambda y: plots.decision_boundary(lambda X: expit(X.a), FRAME[["a", "b"]], y),
        lambda y: Objective(PLAIN.model, compute_weighted_loss)(
            PARAMS, FRAME, Y, row_data=y.to_frame("cost")
        ),
    ],
)
def test_other_arguments_reject_a_permuted_index(call):
    with pytest.raises(ValueError, match="different indexes"):
        call(shuffle_rows(LABELS))


DATES = pd.date_range("2020-01-01", periods=len(Y) + 1)
POSITIONS = np.arange(len(Y))
PAIRS = pd.MultiIndex.from_arrays([POSITIONS // 10, POSITIONS % 10])


@pytest.mark.parametrize(
    ("index", "other", "is_accepted"),
    [
        (POSITIONS, 2 * POSITIONS[::-1], True),  # X was reset after a split
        (POSITIONS, POSITIONS // 2, True),  # or after resampling
        (POSITIONS, DATES[1:], True),
        (POSITIONS, PAIRS, True),
        (POSITIONS[::-1], POSITIONS[::-1], True),
        (POSITIONS + 5, pd.Index(POSITIONS + 5, "Int64"), True),
        (POSITIONS + 5, pd.CategoricalIndex(POSITIONS + 5.0), True),
        (pd.Index([None, *POSITIONS[1:]], "Int64"), [np.nan, *POSITIONS[1:]], True),
        (PAIRS, PAIRS.to_flat_index(), True),
        (POSITIONS, POSITIONS[::-1], False),
        (POSITIONS, POSITIONS[::-1] * 1.0, False),
        (POSITIONS, pd.Index(POSITIONS[::-1], object), False),
        (POSITIONS + 5, POSITIONS + 1000, False),  # the labels of another split
        (POSITIONS // 2, POSITIONS[::-1] // 2, False),
        (DATES[:-1], DATES[1:], False),
        (PAIRS, PAIRS[::-1], False),
        (POSITIONS.astype(str), POSITIONS.astype(str)[::-1], False),
    ],
)
def test_objective_compares_indexes(index, other, is_accepted):
    for first, second in (index, other), (other, index):
        frame, y = FRAME.set_axis(first), LABELS.set_axis(second)
        if is_accepted:
            assert PLAIN(PARAMS, frame, y) == pytest.approx(PLAIN(PARAMS, X, Y))
        else:
            with pytest.raises(ValueError, match=r"position 0 has the labels.*y\.loc\[X\.index\]"):
                PLAIN(PARAMS, frame, y)


def test_solve_accepts_an_index_that_a_transformer_reset():
    frame, _, y, _ = train_test_split(FRAME, LABELS, test_size=1, random_state=0)
    scaled = pd.DataFrame(scale(frame), columns=frame.columns)
    expected = lrjax.solve(RIDGE, scaled.to_numpy(), y.to_numpy()).params.coef
    assert_allclose(lrjax.solve(RIDGE, scaled, y).params.coef, expected, rtol=1e-7)


def test_regress_aligns_a_dict_of_series():
    actual = lrjax.regress("y ~ a + b + c", {**FRAME, "y": shuffle_rows(LABELS)})
    assert_allclose(actual.table, lrjax.summarize(PLAIN, X, Y).table, rtol=1e-7)


@pytest.mark.parametrize("function", [name for name in FUNCTIONS if name != "summarize"])
def test_functions_reject_permuted_feature_labels(function):
    values = pd.Series({"c": 0.0, "b": 1.0, "a": 1.0})
    for options in (
        {"penalty": lrjax.L2(1, values)},
        {"penalty": RIDGE.penalty, "bounds": (0, values)},
        {"penalty": lrjax.GroupLasso(1, values)},
    ):
        with pytest.raises(ValueError, match=r"index of (penalty_weights|groups|bounds\[1\])"):
            FUNCTIONS[function](Objective(lrjax.logistic(), **options), FRAME, Y)


def test_objective_accepts_matching_feature_labels():
    def compute_value(weights):
        return Objective(lrjax.logistic(), penalty=lrjax.L2(1, weights))(PARAMS, FRAME, Y)

    for index in ["a", "b", "c"], None:
        assert compute_value(pd.Series([1, 2, 0], index)) == compute_value([1, 2, 0])


@pytest.mark.parametrize("library", CREATE_FRAME)
def test_predictions_reject_reordered_columns(library):
    frame, reordered = (CREATE_FRAME[library](FRAME[list(names)]) for names in ("abc", "cba"))
    summary = lrjax.summarize(PLAIN, frame, Y)
    assert summary.table.index.tolist() == ["Intercept", "a", "b", "c"]
    assert_allclose(summary.predict(frame), summary.predict(X))
    for call in (
        summary.predict,
        lambda new: lrjax.train(RIDGE, frame, Y, validation=(new, Y)),
        lambda new: lrjax.solve(RIDGE, [(frame, Y), (new, Y)]),
        lambda new: PLAIN.model.predict(PARAMS, [frame, new]),
    ):
        with pytest.raises(ValueError, match=r"order|differs from the first"):
            call(reordered)


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow table"])
def test_estimator_rejects_reordered_columns(library):
    frame, reordered = (CREATE_FRAME[library](FRAME[list(names)]) for names in ("abc", "cba"))
    estimator = lrjax.LogisticRegression().fit(frame, Y)
    assert_allclose(estimator.predict_proba(frame), estimator.predict_proba(FRAME))
    with pytest.raises(ValueError, match="order"):
        estimator.predict(reordered)


@pytest.mark.parametrize("library", CREATE_FRAME)
def test_evaluate_reads_classes_from_column_names(library):
    proba, y = expit(X @ PARAMS.coef), np.array(["no", "yes"])[Y]
    frame = CREATE_FRAME[library](pd.DataFrame({"yes": proba, "no": 1 - proba}))
    assert lrjax.evaluate(y, frame).metrics["log_loss"] == pytest.approx(
        lrjax.evaluate(y, proba).metrics["log_loss"]
    )


@pytest.mark.parametrize("library", CREATE_FRAME)
def test_decision_boundary_matches_new_points_by_name(library):
    def draw_caption(new_points):
        ax = plots.decision_boundary(
            lambda frame: expit(np.asarray(frame["a"])),
            CREATE_FRAME[library](FRAME[["a", "b"]]),
            Y,
            new_points=new_points,
            resolution=5,
        )
        plt.close(ax.figure)
        return ax.texts[0].get_text()

    point = pd.DataFrame({"b": [-2.0], "a": [2.0]})
    assert draw_caption(CREATE_FRAME[library](point)) == draw_caption(point.iloc[0]) == "p = 0.88"
    with pytest.raises(ValueError, match="new_points has the columns"):
        draw_caption(point.rename(columns={"a": "z"}))


def test_declared_order_reads_an_arrow_dictionary():
    levels = ["low", "medium", "high"]
    y = pa.array(pd.Categorical(["high", "low"], levels, ordered=True))
    assert declared_order(y) == declared_order(pa.chunked_array([y])) == levels
    assert declared_order(pa.array(["high", "low"]).dictionary_encode()) is None
