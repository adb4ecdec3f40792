"""Inputs that break other tools, through the estimators and with default settings."""

import pickle

import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import lrjax
from lrjax import ConvergenceWarning, LogisticRegression, OrdinalRegression
from tests.cases import Case, tame_data
from tests.reference import base_data, class_data, draw_labels, newton

X, Y = base_data()
FRAME = pd.DataFrame(X, columns=list("abc"))
RNG = np.random.default_rng(5)
DAYS = RNG.uniform(0, 30, 600)
TIMED = draw_labels(RNG, X @ [1, -0.7, 0.4] + (DAYS - 15) / 6)
DUMMIES = np.eye(4)[RNG.integers(0, 4, 600)]


def assert_exact(features, y, alpha=1.0, weights=None, model=None, **options):
    model = model or LogisticRegression(alpha=alpha, **options)
    proba = model.fit(features, y, weights).predict_proba(features)
    dense = features.toarray() if sparse.issparse(features) else np.asarray(features, float)
    total = len(y) if weights is None else weights.sum()
    assert_allclose(proba, newton(dense, y, alpha / total, weights)[1], atol=1e-5)
    assert model.result_.converged
    return model


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize(
    ("features", "y"),
    [
        (np.c_[X, 1.7e9 + DAYS * 86400], TIMED),
        (np.c_[X * 1000, 1.7e12 + DAYS * 864e5].astype(np.int64), TIMED),
        (FRAME.assign(time=(1.7e18 + DAYS * 864e11).astype(np.int64)), TIMED),
        (np.c_[X, DAYS / 9] * [12, 4e4, 1e5, 8] + [40, 6e4, 2e5, 2010], TIMED),
        (np.c_[X, DAYS] * [1e-9, 1e9, 1, 1], TIMED),
        (np.r_[[[-2000, 0, 0]], X[1:]], np.r_[0, Y[1:]]),
        (DUMMIES, Y),
        (DUMMIES.astype(bool), Y),
        ((X * 30 + 128).clip(0, 255).astype(np.uint8), Y),
    ],
    ids=[
        "seconds",
        "milliseconds",
        "nanoseconds",
        "raw",
        "units",
        "outlier",
        "dummies",
        "booleans",
        "bytes",
    ],
)
def test_awkward_columns_are_fitted_exactly(features, y, alpha):
    model = assert_exact(features, y, alpha)
    assert np.isfinite(model.predict_log_proba(features)).all()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_predictions_far_from_the_data(n_classes):
    features, y = class_data(600, 3, n_classes)
    model = LogisticRegression().fit(features, y)
    assert_allclose(model.predict_proba(2000 * features).sum(axis=1), 1)
    assert -np.inf < model.predict_log_proba(2000 * features).min() < -1000


def test_separation_names_the_column_even_from_a_warm_start():
    model = LogisticRegression(alpha=1e-9, warm_start=True).fit(FRAME, X[:, 0] > 0)
    for _ in range(2):
        with pytest.warns(ConvergenceWarning, match="separation: column 'a'"):
            model.set_params(alpha=0).fit(FRAME, X[:, 0] > 0)
        assert not model.result_.converged


@pytest.mark.parametrize(
    "model", [LogisticRegression, OrdinalRegression, lrjax.LogisticRegressionCV]
)
def test_one_class_is_refused_by_name(model):
    with pytest.raises(ValueError, match=r"only one class \(7\)"):
        model().fit(X, np.full(600, 7))
    with pytest.raises(ValueError, match=r"only one class \(8\) among the rows with a positive"):
        model(class_weight={7: 0}).fit(X, Y + 7)


def test_strong_l1_leaves_the_intercept_alone():
    y = np.arange(600) % 25 < 2
    model = LogisticRegression(C=1e-3, l1_ratio=1).fit(X, y)
    assert not model.coef_.any()
    assert model.intercept_[0] == pytest.approx(np.log(0.08 / 0.92))


@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 3.5}])
def test_integer_weights_are_repeated_rows(class_weight):
    weights = np.arange(600) % 4
    weighted, repeated = (
        LogisticRegression(C=0.01, class_weight=class_weight).fit(*data).coef_
        for data in ((X, Y, weights), (X.repeat(weights, axis=0), Y.repeat(weights)))
    )
    assert_allclose(weighted, repeated, rtol=1e-9)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_weights_on_any_scale(scale):
    assert_exact(X, Y, 5 * scale, np.random.default_rng(0).lognormal(0, 3, 600) * scale)


def test_a_class_with_no_weight_is_named_and_the_others_are_balanced():
    features, y = class_data(600, 3, 3)
    with pytest.warns(ConvergenceWarning, match="class 'c'"):
        model = LogisticRegression(alpha=0, class_weight="balanced")
        model.fit(features, np.array(list("abc"))[y], y < 2)
    expected = newton(features, y % 2, 0, (y < 2) / np.bincount(y)[y])[1]
    assert_allclose(model.predict_proba(features), np.c_[expected, np.zeros(600)], atol=1e-5)


@pytest.mark.parametrize(
    "y",
    [
        Y + 1,
        2 * Y - 1,
        2.0 * Y,
        Y == 1,
        Y + 2**62,
        [["no", "yes"][label] for label in Y],
        np.array([b"no", b"yes"])[Y],
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]")[Y],
        pd.Series(Y, index=np.arange(600)[::-1], dtype="Int64"),
        pd.Series(Y == 1, dtype="boolean"),
        pd.Series(Y, dtype=object),
        pd.Series(pd.Categorical.from_codes(1 - Y, ["yes", "no", "unused"])),
        pl.Series(np.array(["no", "yes"])[Y]),
    ],
    ids=lambda y: f"{type(y).__name__} {getattr(y, 'dtype', '')}",
)
def test_labels_of_any_type_and_the_later_is_positive(y):
    model, plain = LogisticRegression().fit(X, y), LogisticRegression().fit(X, Y)
    assert_array_equal(model.coef_, plain.coef_)
    assert_array_equal(model.predict(X) == np.asarray(y), plain.predict(X) == Y)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.r_[np.nan, np.nan, Y[2:]], "2 missing labels"),
        (["a", np.nan, *"ab" * 299], "1 missing label .*row 1"),
        (pd.Series([None, *"ab" * 299, None], dtype="category"), "2 missing labels"),
        (pl.Series([None, *Y[1:].tolist()]), "1 missing label"),
        (np.ma.masked_array(Y, np.arange(600) < 3), "3 missing labels"),
        (["1", *Y[1:].tolist()], "mixes labels of types int, str"),
        (X[:, 0], "continuous"),
        (np.eye(2)[Y], "1d array"),
        (Y[1:], "600 rows, but y has 599"),
    ],
)
def test_bad_labels_are_refused(y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        LogisticRegression().fit(X, y)


def test_unordered_words_are_refused_as_ordinal_labels():
    for y in ["low", "medium", "high"] * 200, pd.Categorical(["low", "medium", "high"] * 200):
        with pytest.raises(ValueError, match=r"order=\[lowest"):
            OrdinalRegression().fit(X, y)


def test_ordinal_with_twelve_columns_and_five_levels():
    features = tame_data("ordinal")[0]
    y = np.searchsorted([-2, -0.5, 0.5, 2], features.sum(axis=1) / 3 + RNG.logistic(size=400))
    model, spec = OrdinalRegression().fit(features, y), Case("ordinal", "L2", 1 / 400).spec
    spec = type(spec)(**vars(spec) | {"n_classes": 5})
    _, *best = spec.optimum(features, y)
    expected = lrjax.ordinal(5).predict_proba(lrjax.Params(*best), features)
    assert_allclose(model.predict_proba(features), expected, atol=1e-5)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.astype("Float64"),
        FRAME.astype("float64[pyarrow]"),
        FRAME.astype(object),
        FRAME.astype(pd.SparseDtype(float, 0)),
        pl.DataFrame(FRAME.to_dict("list")),
    ],
)
def test_frames_of_any_kind_are_plain_floats(frame):
    model, plain = LogisticRegression().fit(frame, Y), LogisticRegression().fit(FRAME, Y)
    assert_array_equal(model.coef_, plain.coef_)
    assert_allclose(plain.predict_proba(frame), model.predict_proba(FRAME))
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.assign(b="word"), "column 'b' holds"),
        (pl.DataFrame(FRAME.assign(b="word").to_dict("list")), "column 'b' holds"),
        (
            FRAME.astype("Float64").mask(X[4, 2] == FRAME),
            "missing .* column 'c', the first in row 4",
        ),
        (FRAME.replace(X[4, 2], np.inf), "infinite value in column 'c'"),
    ],
)
def test_a_bad_column_is_named_and_the_last_fit_is_kept(frame, message):
    model = LogisticRegression(alpha=40, l1_ratio=1).fit(FRAME * [1, 1, 0.1], Y)
    assert model.coef_[0, 2] == 0  # so that no product shows what is in that column
    before = model.predict_proba(FRAME)
    for call in model.predict, lambda frame: model.fit(frame, Y + 5):
        with pytest.raises((TypeError, ValueError), match=message):
            call(frame)
    assert_array_equal(model.predict_proba(FRAME), before)
    assert model.classes_.tolist() == [0, 1]


@pytest.mark.parametrize("frame", [FRAME, pd.DataFrame(X), pl.DataFrame(FRAME.to_dict("list"))])
def test_columns_in_another_order_are_refused(frame):
    model = LogisticRegression().fit(frame, Y)
    for call in model.predict, lambda frame: model.partial_fit(frame, Y):
        with pytest.raises(ValueError, match="same order"):
            call(frame[list(frame.columns)[::-1]])


def test_sparse_matrices_that_are_not_canonical():
    dense, y = tame_data("logit")
    dense = np.round(dense * 8).clip(-60, 60) * 4
    rows, columns = dense.nonzero()
    order = np.random.default_rng(0).permutation(2 * len(rows))
    places = np.tile(rows, 2)[order], np.tile(columns, 2)[order]
    # Each entry is stored as two halves, whose sum would overflow their dtype.
    halves = sparse.coo_array((dense[places].astype(int) // 2, places), dense.shape, np.int8)
    by_row = np.argsort(places[0], kind="stable")
    starts = np.searchsorted(places[0][by_row], np.arange(401))
    repeats = sparse.csr_array((dense[places][by_row] / 2, places[1][by_row], starts), dense.shape)
    repeats.indices, repeats.indptr = repeats.indices.astype(np.int64), starts.astype(np.int64)
    for matrix in halves, repeats:
        stored = matrix.data.copy()
        matrix.data.flags.writeable = False
        proba = LogisticRegression().fit(matrix, y).predict_proba(matrix)
        assert_allclose(proba, newton(dense, y, 1 / 400)[1], atol=1e-5)
        assert_array_equal(matrix.data, stored)


def test_read_only_inputs_and_pickling_after_predict():
    inputs = X.copy(), Y.copy(), np.ones(600)
    for array in inputs:
        array.flags.writeable = False
    model = LogisticRegression(class_weight="balanced").fit(*inputs)
    proba = model.predict_proba(inputs[0])
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), proba)


def test_float32_stays_float32():
    model = LogisticRegression().fit(X.astype(np.float32), Y)
    proba = model.predict_proba(X.astype(np.float32))
    assert model.coef_.dtype == proba.dtype == np.float32
    assert_allclose(proba, newton(X, Y, 1 / 600)[1], atol=1e-5)


def test_a_warm_start_saves_steps_and_survives_changed_data():
    model = LogisticRegression(warm_start=True)
    cold = model.fit(X, Y).n_iter_
    assert model.set_params(alpha=1.01).fit(X, Y).n_iter_ < cold
    model.set_params(alpha=1)
    three = class_data(600, 3, 3)
    for features, y in (X * 1e7 + 1e9, Y), (X, 1 - Y), (DUMMIES, Y), three, (X * 1e5, three[1]):
        assert_exact(features, y, model=model)
    with pytest.warns(ConvergenceWarning, match="No row"):
        model.fit(*three, three[1] < 2)
    assert_exact(*three, model=model)


def test_a_hinge_loss_needs_its_labels_named():
    options = {"loss": optax.hinge_loss, "batch_size": 600}
    with pytest.raises(ValueError, match=r'constant for class 0.*labels="sign"'):
        LogisticRegression(**options).fit(X, Y)
    accuracy = LogisticRegression(**options, labels="sign").fit(X, Y).score(X, Y)
    assert accuracy == pytest.approx(LogisticRegression().fit(X, Y).score(X, Y), abs=0.02)
