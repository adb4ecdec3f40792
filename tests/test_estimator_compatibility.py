"""Scripts written for scikit-learn's estimators, and its wrappers around lrjax's."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.callback import ScoringMonitor
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_predict

import lrjax
from lrjax import LogisticRegression, LogisticRegressionCV, OrdinalRegression
from lrjax.estimators.level_order import find_inverted_levels
from tests.reference import base_data

X, Y = base_data()
LEVELS = ["low", "medium", "high"]
RANKS = np.searchsorted([-1, 1], X @ [-1.3, -0.7, 0] + np.random.default_rng(1).logistic(size=600))
ORDERED = pd.Series(pd.Categorical.from_codes(RANKS, LEVELS, ordered=True))
ESTIMATORS = [LogisticRegression(), LogisticRegressionCV(alphas=[1]), OrdinalRegression()]


def get_labels(estimator):
    return RANKS if isinstance(estimator, OrdinalRegression) else Y


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimator", ESTIMATORS[:2])
def test_estimator_ignores_algorithm_arguments(estimator):
    arguments = {"solver": "saga", "dual": True, "n_jobs": -1, "intercept_scaling": 10}
    model = type(estimator)(**estimator.get_params() | arguments)
    assert_array_equal(clone(model).fit(X, Y).coef_, clone(estimator).fit(X, Y).coef_)


def test_estimator_warns_that_liblinear_penalises_the_intercept():
    with pytest.warns(UserWarning, match="penalises the intercept") as caught:
        model = LogisticRegression(solver="liblinear").fit(X, Y)
    assert caught[0].filename == __file__
    assert_array_equal(model.coef_, LogisticRegression().fit(X, Y).coef_)


@pytest.mark.parametrize(
    "estimator", [LogisticRegression(max_iter=1), LogisticRegressionCV(alphas=[1], max_iter=1)]
)
def test_convergence_warning_matches_the_scikit_learn_filter(estimator):
    with pytest.warns(ConvergenceWarning) as caught:
        estimator.fit(X, Y)
    assert all(issubclass(warning.category, lrjax.ConvergenceWarning) for warning in caught)
    with warnings.catch_warnings(action="error"):
        warnings.simplefilter("ignore", ConvergenceWarning)
        estimator.fit(X, Y)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_sparsify_keeps_predictions_and_storage(estimator, tmp_path):
    with pytest.raises(NotFittedError):
        clone(estimator).sparsify()
    y = get_labels(estimator)
    model = clone(estimator).set_params(warm_start=True).fit(X, y)
    coef, expected = model.coef_, model.predict_proba(X)
    assert sparse.issparse(model.sparsify().sparsify().coef_)
    lrjax.save(model, tmp_path / "model.lrjax")
    for copy in model, pickle.loads(pickle.dumps(model)), lrjax.load(tmp_path / "model.lrjax"):
        assert_allclose(copy.predict_proba(sparse.csr_array(X)), expected)
    assert_array_equal(model.densify().densify().coef_, coef, strict=True)
    assert_allclose(model.sparsify().fit(X, y).coef_, coef, atol=1e-7)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_zero_max_iter_returns_the_starting_point(estimator):
    model, y = clone(estimator).set_params(max_iter=0, warm_start=True), get_labels(estimator)
    with pytest.warns(ConvergenceWarning, match="max_iter=0"):
        model.fit(X, y)
    assert not model.coef_.any()
    assert not model.n_iter_.any()
    assert model.result_.status == lrjax.Status.MAX_ITER
    assert model.result_.value == pytest.approx(-model.predict_log_proba(X)[range(600), y].mean())
    expected = model.set_params(max_iter=100).fit(X, y).predict_proba(X)
    with pytest.warns(ConvergenceWarning, match="max_iter=0"):
        assert_array_equal(model.set_params(max_iter=0).fit(X, y).predict_proba(X), expected)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_set_callbacks_reports_the_weighted_fit(estimator):
    monitor = ScoringMonitor(scoring_train="accuracy")
    y, weights = get_labels(estimator), np.linspace(0.1, 3, 600)
    model = clone(estimator).set_callbacks(monitor).fit(X, y, weights)
    (record,) = monitor.get_logs().train_scores
    assert record["accuracy"] == model.score(X, y, weights) != model.score(X, y)


@config_context(enable_metadata_routing=True)
def test_set_callbacks_routes_validation_data_in_partial_fit():
    monitor = ScoringMonitor(scoring_val={"accuracy": get_scorer("accuracy")})
    model = LogisticRegression(random_state=0).set_callbacks(monitor)
    model.partial_fit(X[:50], Y[:50], classes=[0, 1], X_val=X[50:], y_val=Y[50:])
    (record,) = monitor.get_logs().val_scores
    assert record["accuracy"] == model.score(X[50:], Y[50:])


@pytest.mark.parametrize(
    "fit",
    [
        lambda model, y: VotingClassifier([("ordinal", model)]).fit(X, y),
        lambda model, y: BaggingClassifier(model, 2, random_state=0).fit(X, y),
        lambda model, y: cross_val_predict(model, X, y, cv=10, method="predict_proba"),
    ],
)
def test_ordinal_regression_warns_of_an_order_lost_in_a_wrapper(fit):
    with pytest.warns(UserWarning, match="level 2 clearly below those of level 1"):
        fit(OrdinalRegression(), ORDERED)
    with warnings.catch_warnings(action="error"):
        fit(OrdinalRegression(), ORDERED.cat.codes)
        fit(OrdinalRegression(order=[1, 2, 0]), ORDERED)


def test_find_inverted_levels_has_no_false_alarms_and_finds_swaps():
    rng = np.random.default_rng(0)
    for _ in range(300):
        row_count, level_count = rng.integers(10, 2000), rng.integers(3, 12)
        products = rng.standard_t(3, row_count) * rng.uniform(0, 3)
        cutpoints = np.sort(rng.normal(0, 2, level_count - 1))
        y = np.searchsorted(cutpoints, products + rng.logistic(size=row_count))
        weights = [None, rng.lognormal(3, 1, row_count)][rng.integers(2)]
        assert find_inverted_levels(products, y, weights) is None
    products = 2 * rng.normal(size=1000)
    y = np.searchsorted([-2, 0, 2], products + rng.logistic(size=1000))
    assert find_inverted_levels(products, np.array([0, 2, 1, 3])[y], None) == (1, 2)


def test_find_inverted_levels_takes_integer_weights_as_counts():
    products, y = np.tile([0.0, 1.0], 3), np.repeat([0, 1, 2], 2)
    counts = np.array([90, 10, 10, 90, 50, 50])
    assert find_inverted_levels(products, y, counts * 1.0) == (1, 2)
    assert find_inverted_levels(products.repeat(counts), y.repeat(counts), None) == (1, 2)
    assert find_inverted_levels(products, y, counts + 0.5) is None


@pytest.mark.parametrize(
    "fit",
    [
        *(clone(estimator).fit for estimator in ESTIMATORS),
        lambda X, y: LogisticRegression().partial_fit(X[:9], y[:9], classes=np.unique(y)),
    ],
)
def test_estimator_refuses_too_many_labels(fit):
    with pytest.raises(ValueError, match="50,000 distinct labels, past the limit of 10,000"):
        fit(np.zeros((150_000, 3)), np.arange(150_000) % 50_000)


FRAME = pd.DataFrame(X, columns=list("abc")).sample(frac=1, random_state=0)
LABELS = pd.Series(Y).loc[FRAME.index]
RIDGE = lrjax.Objective(lrjax.logistic(), penalty=lrjax.L2(1.0))


def fit_frame(estimator):
    return estimator.fit(FRAME, LABELS)


@pytest.mark.parametrize(
    "call",
    [
        lambda column: LogisticRegression().fit(FRAME, column),
        lambda column: OrdinalRegression().fit(FRAME, LABELS, column + 1),
        lambda column: LogisticRegression().partial_fit(FRAME, column, classes=[0, 1]),
        lambda column: fit_frame(LogisticRegression()).score(FRAME, column),
        lambda column: fit_frame(LogisticRegression(alpha=0)).summary(FRAME, column),
        lambda column: LogisticRegressionCV().fit(FRAME, column),
        lambda column: LogisticRegressionCV().fit(FRAME, LABELS, groups=column),
        lambda column: fit_frame(LogisticRegressionCV(scoring="f1")).score(FRAME, column),
        lambda column: lrjax.cross_validate(RIDGE, FRAME, LABELS, groups=column),
    ],
)
def test_estimator_rejects_a_reordered_index(call):
    with pytest.raises(ValueError, match="different indexes"):
        call(LABELS.sort_index())


def test_estimator_summary_accepts_a_shuffled_index():
    model = fit_frame(LogisticRegression(alpha=0))
    assert_allclose(model.summary(FRAME, LABELS).params.coef, model.coef_[0], atol=1e-7)


def test_estimator_keeps_the_names_of_an_arrow_table():
    table = pa.table(FRAME.assign(b=FRAME.b.mask(FRAME.b > 2)).to_dict("list"))
    with pytest.raises(ValueError, match="in column 'b'"):
        LogisticRegression().fit(table, Y)
