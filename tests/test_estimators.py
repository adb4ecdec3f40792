"""The estimators against scikit-learn's, and inside its tools."""

import copy
import pickle

import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context, linear_model
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, GroupKFold, StratifiedKFold, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import lrjax
from lrjax import LogisticRegression, LogisticRegressionCV, OrdinalRegression
from tests.reference import base_data, class_data

X, Y = base_data()
X3, Y3 = class_data(600, 3, 3)
LEVELS = ["low", "medium", "high"]
RANKS = np.searchsorted([-1, 1], X[:, 0] * 2 + np.random.default_rng(1).logistic(size=600))
WORDS = np.array(LEVELS)[RANKS]
WEIGHTS = np.random.default_rng(2).integers(0, 4, 600)
NEWTON = {"solver": "newton-cholesky", "tol": 1e-12}


@pytest.mark.parametrize("data", [(X, Y), (X3, Y3)], ids=["binary", "softmax"])
@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, None),
        ({"alpha": 30}, WEIGHTS),
        ({"alpha": 30, "class_weight": "balanced"}, WEIGHTS),
        ({"alpha": 30, "class_weight": {"c0": 7}}, None),
        ({"alpha": 30}, 2.5),
    ],
)
def test_the_same_model_as_scikit_learn(data, options, weights):
    frame, y = pd.DataFrame(data[0], columns=list("abc")), [f"c{k}" for k in data[1]]
    ours = LogisticRegression(**options).fit(frame, y, weights)
    theirs = linear_model.LogisticRegression(**options, **NEWTON).fit(frame, y, weights)
    for name in "classes_", "feature_names_in_", "n_features_in_":
        assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)
    for name in "coef_", "intercept_":
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-7, strict=True)
    for name in "decision_function", "predict_proba", "predict_log_proba":
        assert_allclose(getattr(ours, name)(frame), getattr(theirs, name)(frame), atol=1e-6)
    assert_array_equal(ours.predict(frame), theirs.predict(frame))
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    assert ours.result_.converged


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_l1_matches_saga_and_selects_features(l1_ratio):
    options = {"alpha": 40, "l1_ratio": l1_ratio}
    theirs = linear_model.LogisticRegression(**options, solver="saga", tol=1e-10, max_iter=9999)
    selector = SelectFromModel(LogisticRegression(**options)).fit(X * [1, 1, 0.3], Y)
    assert_allclose(selector.estimator_.coef_, theirs.fit(X * [1, 1, 0.3], Y).coef_, atol=1e-6)
    assert selector.get_support().tolist() == [True, True, False]


def test_alpha_is_one_over_c():
    def coef(**options):
        return LogisticRegression(**options).fit(X, Y).coef_

    assert_array_equal(coef(alpha=4), coef(C=0.25))
    assert_array_equal(coef(), coef(alpha=1))
    assert_array_equal(coef(alpha=0, l1_ratio=1), coef(C=np.inf))


@pytest.mark.parametrize("refit", [True, False])
def test_logistic_regression_cv_reports_the_choice_among_cs(refit):
    Cs = np.array([0.01, 0.05, 0.2, 10])
    model = LogisticRegressionCV(Cs=Cs, refit=refit).fit(X, Y)
    scores = model.scores_[:, 0]
    expected = Cs[scores.mean(axis=0).argmax()] if refit else Cs[scores.argmax(axis=1)].mean()
    assert_allclose([model.C_, 1 / model.alpha_], expected)
    assert_allclose([model.Cs_, 1 / model.alphas_], [Cs, Cs])
    assert hasattr(model, "result_") == refit


@pytest.mark.parametrize(
    ("data", "options", "weights"),
    [
        ((X, Y), {"alphas": 6, "scoring": "neg_log_loss"}, None),
        ((X, Y), {"alphas": [1, 1000, 50], "scoring": "accuracy", "cv": 3}, WEIGHTS),
        ((X, Y), {"alphas": 4, "scoring": "neg_brier_score", "class_weight": "balanced"}, None),
        ((X3, Y3), {"alphas": 4, "scoring": "neg_log_loss"}, None),
        ((X, Y), {"alphas": [100, 30, 10, 1], "scoring": "neg_log_loss", "refit": False}, None),
        ((X3, Y3), {"alphas": 4, "scoring": "accuracy", "refit": False}, None),
    ],
)
def test_cross_validation_matches_scikit_learn(data, options, weights):
    ours = LogisticRegressionCV(**options, sampling_weights=True).fit(*data, weights)
    theirs = linear_model.LogisticRegressionCV(**options, **NEWTON).fit(*data, weights)
    for name in "alphas_", "alpha_", "l1_ratio_", "scores_", "coefs_paths_", "coef_", "intercept_":
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-6, err_msg=name)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    assert ours.score(*data) == pytest.approx(theirs.score(*data), abs=1e-6)


def test_cross_validation_over_l1_ratios_and_groups_equals_a_grid_search():
    groups, alphas, ratios = np.arange(600) // 25, [0, 40, 3], [1, 0.2]
    found = LogisticRegressionCV(alphas=alphas, l1_ratios=ratios, cv=GroupKFold(3))
    found.fit(X, Y, groups=groups)
    for at, (alpha, ratio) in {(1, 1): (40, 0.2), (0, 0): (0, 1), (0, 2): (3, 1)}.items():
        for number, (train, test) in enumerate(GroupKFold(3).split(X, Y, groups)):
            fit = LogisticRegression(alpha=alpha, l1_ratio=ratio).fit(
                X, Y, np.isin(range(600), train)
            )
            expected = fit.predict_log_proba(X[test])[np.arange(len(test)), Y[test]].mean()
            assert found.scores_[number, *at] == pytest.approx(expected, abs=1e-7)
    at = np.unravel_index(found.scores_.mean(axis=0).argmax(), (2, 3))
    assert (found.l1_ratio_, found.alpha_) == (ratios[at[0]], alphas[at[1]])


def test_groups_are_routed_to_the_splitter():
    with config_context(enable_metadata_routing=True):
        model = LogisticRegressionCV(alphas=[1], cv=GroupKFold(2))
        assert (
            cross_val_score(model, X, Y, cv=10, params={"groups": np.arange(600) % 7}).mean() > 0.6
        )


def test_a_fold_that_lacks_a_class_is_named_and_the_rest_decide():
    y = np.array(["a", "b"])[Y]
    y[0] = "z"
    with (
        pytest.warns(UserWarning, match="least populated"),
        pytest.warns(lrjax.ConvergenceWarning, match="No row of y has class 'z'"),
    ):
        found = LogisticRegressionCV(alphas=[1e4, 1]).fit(X, y)
    assert found.alpha_ == 1
    assert np.isfinite(found.scores_).all()


def test_with_an_optimiser_the_fit_is_train_s_and_pickles():
    optimizer = optax.adam(0.05)
    model = LogisticRegression(
        alpha=6, optimizer=optimizer, batch_size=32, epochs=5, random_state=3
    )
    objective = lrjax.Objective(lrjax.logistic(), penalty=lrjax.L2(0.01))
    run = lrjax.train(objective, X, Y, optimizer, batch_size=32, epochs=5, seed=3)
    assert_array_equal(clone(model).fit(X, Y).coef_[0], run.params.coef)
    assert len(model.fit(X, Y).result_.history) == 6
    assert_array_equal(pickle.loads(pickle.dumps(model)).fit(X, Y).coef_, model.coef_)


def test_cross_validation_with_an_optimiser():
    options = {"alphas": [3000, 1], "cv": StratifiedKFold(10)}
    trained = LogisticRegressionCV(**options, batch_size=600, epochs=60).fit(X, Y)
    assert_allclose(trained.scores_, LogisticRegressionCV(**options).fit(X, Y).scores_, atol=2e-3)
    assert trained.result_.status == lrjax.Status.FINISHED


def test_a_custom_loss_and_a_link():
    doubled = LogisticRegression(
        alpha=20, loss=lambda z, y, k: k * lrjax.logistic_loss(z, y), loss_params={"k": 2.0}
    )
    assert_allclose(
        doubled.fit(X, Y).coef_, LogisticRegression(alpha=10).fit(X, Y).coef_, atol=1e-6
    )
    assert_array_equal(copy.deepcopy(doubled).predict(X), doubled.predict(X))
    doubled.link = "cloglog"
    scores = X @ doubled.coef_[0] + doubled.intercept_
    assert_allclose(doubled.predict_proba(X)[:, 1], -np.expm1(-np.exp(scores)))
    assert_array_equal(doubled.decision_function(X) > 0, doubled.predict_proba(X)[:, 1] > 0.5)
    assert_array_equal(doubled.decision_function(X) > 0, doubled.predict(X))


def test_scikit_learn_s_wrappers_give_what_they_give_for_its_own():
    for wrap, y in (OneVsRestClassifier, Y3), (lambda m: CalibratedClassifierCV(m, cv=10), Y):
        ours, theirs = (
            wrap(make_pipeline(StandardScaler(), model)).fit(X3, y).predict_proba(X3)
            for model in (LogisticRegression(), linear_model.LogisticRegression(**NEWTON))
        )
        assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.slow
def test_a_grid_search_in_two_processes():
    grid = {"alpha": [1e4, 1.0]}
    ours, theirs = (
        GridSearchCV(model, grid, scoring="neg_log_loss", n_jobs=jobs, error_score="raise").fit(
            X, Y
        )
        for model, jobs in (
            (LogisticRegression(), 2),
            (linear_model.LogisticRegression(**NEWTON), 1),
        )
    )
    assert_allclose(*(s.cv_results_["mean_test_score"] for s in (ours, theirs)), atol=1e-7)


@pytest.mark.parametrize(
    ("y", "order"),
    [
        (WORDS, LEVELS),
        (pd.Series(pd.Categorical(WORDS, LEVELS, ordered=True)), None),
        (pl.Series(WORDS, dtype=pl.Enum(LEVELS)), None),
    ],
)
def test_ordinal_words_follow_their_order_and_columns_follow_classes(y, order):
    model = OrdinalRegression(alpha=6, order=order).fit(X, y)
    objective = lrjax.Objective(lrjax.ordinal(3), penalty=lrjax.L2(0.01))
    best = lrjax.solve(objective, X, RANKS).params
    proba = pd.DataFrame(model.predict_proba(X), columns=model.classes_)
    assert (model.order_.tolist(), model.classes_.tolist()) == (LEVELS, sorted(LEVELS))
    assert_allclose(proba[LEVELS], objective.model.predict_proba(best, X))
    assert_allclose(model.coef_, [best.coef])
    assert_array_equal(model.predict(X), proba.idxmax(axis=1))


def test_scikit_learn_s_scorers_read_ordinal_probabilities_rightly():
    by_word, by_rank = (
        cross_val_score(model, X, y, scoring="neg_log_loss", cv=10)
        for model, y in ((OrdinalRegression(order=LEVELS), WORDS), (OrdinalRegression(), RANKS))
    )
    assert_allclose(by_word, by_rank)


def test_an_ordinal_level_with_no_rows_is_named():
    with pytest.warns(lrjax.ConvergenceWarning, match="class 'top'"):
        model = OrdinalRegression(order=["low", "medium", "top"])
        model.fit(X, np.where(RANKS > 0, "medium", "low"))
    assert model.predict_proba(X)[:, 2].max() < 1e-9


def test_prediction_never_compiles(compilations):
    models = [
        LogisticRegression().fit(X, Y),
        LogisticRegression().fit(X3, Y3),
        OrdinalRegression().fit(X, RANKS),
    ]
    before = compilations()
    for model in models:
        for rows in X[:1], X[:77], np.tile(X, (9, 1)), sparse.csr_array(X):
            assert len(model.predict(rows)) == len(model.predict_proba(rows)) == rows.shape[0]
    assert compilations() == before


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LogisticRegression(alpha=1, C=1), "alpha or C, not both"),
        (LogisticRegression(C=0), "C must be positive"),
        (LogisticRegression(alpha=-1), "alpha must be finite and not negative"),
        (LogisticRegression(alpha="1"), "alpha must be a number"),
        (LogisticRegression(l1_ratio=2), "between 0 and 1"),
        (LogisticRegression(class_weight="even"), "class_weight must be"),
        (LogisticRegression(class_weight={"0": 2}), "names '0', but the classes are 0, 1, 2"),
        (LogisticRegression(class_weight={0: -2}), "not negative"),
        (LogisticRegression(link="probit"), "for two classes"),
        (LogisticRegression(optimizer="adam"), "optax optimiser"),
        (LogisticRegression(solver="newton"), "solver must be one of auto, lbfgs"),
        (LogisticRegression(dual="no"), "dual must be True or False"),
        (LogisticRegression(n_jobs="all"), "n_jobs must be an integer"),
        (LogisticRegression(intercept_scaling=0), "intercept_scaling must be positive"),
        (LogisticRegression(max_iter=-1), "max_iter must be a whole number, 0 or more"),
        (LogisticRegressionCV(refit="no"), "refit must be True or False"),
        (LogisticRegressionCV(sampling_weights="no"), "sampling_weights must be True or False"),
        (LogisticRegressionCV(use_legacy_attributes=True), "must be False"),
        (LogisticRegressionCV(alphas=3, Cs=3), "alphas or Cs, not both"),
        (LogisticRegressionCV(alphas=0.5), "a list of numbers"),
        (LogisticRegressionCV(l1_ratio=1, l1_ratios=[1]), "not both"),
        (LogisticRegressionCV(scoring="acuracy"), "no score called"),
        (OrdinalRegression(order=[0, 1]), "y has 2, but order has only 0, 1"),
        (OrdinalRegression(order=LEVELS), "numbered levels"),
        (OrdinalRegression(order=[0, 1, 1, 2]), "each label once"),
        (OrdinalRegression(fit_intercept=False), "cutpoints"),
    ],
)
def test_a_bad_argument_is_named(model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(X3, Y3)


def test_an_argument_of_scikit_learn_s_alone_says_what_to_do():
    with pytest.raises(TypeError, match='l1_ratio=1 for "l1"'):
        LogisticRegression(penalty="l1")
