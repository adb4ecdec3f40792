"""What scorers get in cross-validation, against scikit-learn's `LogisticRegressionCV`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context, linear_model, metrics
from sklearn.metrics import get_scorer, make_scorer
from sklearn.model_selection import GroupKFold, KFold
from sklearn.pipeline import make_pipeline

import lrjax
from tests.reference import base_data, class_data, objective_for

X, Y = base_data()
X3, Y3 = class_data(600, 3, 3)
RARE = 2 * X[:, 0] + np.random.default_rng(3).logistic(size=600) > 2.8  # about 15% positives
WEIGHTS = np.random.default_rng(1).integers(1, 6, 600)
ALPHAS = [300, 10, 0.1]


def assert_matches_scikit_learn(X, y, scoring, options=(), **fit_arguments):
    options = {"alphas": ALPHAS, "scoring": scoring, **dict(options)}
    model = lrjax.LogisticRegressionCV(**options).fit(X, y, **fit_arguments)
    expected = linear_model.LogisticRegressionCV(**options, solver="newton-cholesky", tol=1e-12)
    expected.fit(X, y, **fit_arguments)
    assert_allclose(model.scores_, expected.scores_, atol=1e-6, err_msg=str(scoring))
    assert model.alpha_ == expected.alpha_
    return model


def compute_penalized_likelihood(estimator, X, y, sample_weight=None):
    """A scorer that reads the estimator's attributes, and takes y as class indices."""
    log_proba = estimator.predict_log_proba(X)[np.arange(len(y)), y.astype(int)]
    penalty = estimator.alpha * np.abs(estimator.coef_).sum() + np.sum(estimator.intercept_**2)
    return np.average(log_proba, weights=sample_weight) - penalty / 1000


def compute_total_cost(y_true, y_pred, sample_weight=1.0):
    return np.sum(sample_weight * np.abs(y_true - y_pred) * (1 + y_true))


def compute_mean_decision(estimator, X, y, sample_weight=None):
    return abs(estimator.decision_function(X)).mean() + estimator.score(X, y, sample_weight)


SHARED_SCORERS = [
    *("accuracy", "balanced_accuracy", "matthews_corrcoef", "neg_brier_score", "neg_log_loss"),
    *("d2_brier_score", "d2_log_loss_score", "average_precision"),
    compute_penalized_likelihood,
    compute_mean_decision,
    make_scorer(compute_total_cost, greater_is_better=False),
    make_scorer(metrics.cohen_kappa_score),
]
BINARY_SCORERS = [
    *("f1", "recall", "precision", "jaccard", "roc_auc"),
    make_scorer(metrics.fbeta_score, beta=2),
]
MULTICLASS_SCORERS = [
    *("f1_macro", "recall_weighted", "precision_micro", "roc_auc_ovr", "top_k_accuracy"),
]
LABEL_TYPES = [
    lambda y: y,
    lambda y: y + 1,
    lambda y: 2 * y - 1,
    lambda y: 3.0 * y + 1,
    lambda y: np.array(["no", "yes", "maybe"])[y],
    lambda y: pd.Series(pd.Categorical.from_codes(y, ["z", "b", "m"])),
    lambda y: y == 1 if y.max() == 1 else y.astype(np.uint8),
]
CASES = [
    *((2, scorer) for scorer in SHARED_SCORERS + BINARY_SCORERS),
    *((3, scorer) for scorer in SHARED_SCORERS + MULTICLASS_SCORERS),
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize("seed", range(len(CASES)))
def test_logistic_regression_cv_matches_scikit_learn_over_scorers_and_labels(seed):
    rng, (class_count, scoring) = np.random.default_rng(seed), CASES[seed]
    features, y = (X, [Y, RARE * 1][rng.integers(2)]) if class_count == 2 else (X3, Y3)
    order = rng.permutation(600)
    labels = LABEL_TYPES[seed % len(LABEL_TYPES)](y[order])
    weights = [None, rng.uniform(0.5, 4, 600)][rng.integers(2)]
    options = {"class_weight": [None, "balanced"][rng.integers(2)], "refit": rng.random() < 0.7}
    assert_matches_scikit_learn(features[order], labels, scoring, options, sample_weight=weights)


@pytest.mark.parametrize(
    ("scoring", "labels", "metric"),
    [("recall", [1, 2], metrics.recall_score), ("f1", ["no", "yes"], metrics.f1_score)],
)
def test_logistic_regression_cv_scores_the_later_class(scoring, labels, metric):
    y = np.array(labels)[RARE * 1]
    model = assert_matches_scikit_learn(X, y, scoring)
    expected = metric(y, model.predict(X), pos_label=labels[1])
    assert 0 < model.score(X, y) == expected


def test_logistic_regression_cv_scorer_reads_the_estimator():
    assert_matches_scikit_learn(X, np.array(["no", "yes"])[Y], compute_penalized_likelihood)


@pytest.mark.parametrize("scoring", ["neg_brier_score", "f1_macro"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_logistic_regression_cv_held_out_fold_lacks_a_class(scoring):
    y = np.array(list("abc"))[np.where(np.arange(600) < 120, Y3 % 2, Y3)]
    assert_matches_scikit_learn(X3, y, scoring, {"cv": KFold(5)})


@pytest.mark.parametrize("labels", [[1, 2], ["no", "yes"]])
def test_logistic_regression_cv_scorer_names_a_label(labels):
    scorer, y = make_scorer(metrics.recall_score, pos_label=labels[0]), np.array(labels)[Y]
    options = {"alphas": ALPHAS, "cv": KFold(5)}
    model = lrjax.LogisticRegressionCV(scoring=scorer, **options).fit(X, y)
    expected = lrjax.LogisticRegressionCV(scoring="recall", **options).fit(X, 1 - Y)
    assert_allclose(model.scores_, expected.scores_)
    assert model.score(X, y) == expected.score(X, 1 - Y)


def test_logistic_regression_cv_unknown_pos_label_lists_the_labels():
    scorer = make_scorer(metrics.recall_score, pos_label="Yes")
    with pytest.raises(ValueError, match=r"pos_label=Yes .*'no' 'yes'"):
        lrjax.LogisticRegressionCV(alphas=[1], scoring=scorer).fit(X, np.array(["no", "yes"])[Y])


@config_context(enable_metadata_routing=True)
@pytest.mark.parametrize(
    ("alias", "metadata"),
    [
        (False, {"sample_weight": WEIGHTS}),
        (True, {"sample_weight": WEIGHTS / 3}),
        ("score_weight", {"sample_weight": WEIGHTS, "score_weight": WEIGHTS[::-1]}),
    ],
)
def test_logistic_regression_cv_routes_weights_as_requested(alias, metadata):
    scorer = get_scorer("neg_log_loss").set_score_request(sample_weight=alias)
    model = assert_matches_scikit_learn(X, Y, scorer, **metadata)
    weights = metadata.get("sample_weight" if alias is True else alias)
    expected = -metrics.log_loss(Y, model.predict_proba(X), sample_weight=weights)
    assert model.score(X, Y, **metadata) == pytest.approx(expected)


@config_context(enable_metadata_routing=True)
def test_logistic_regression_cv_receives_routed_metadata_in_a_pipeline():
    def compute_cost(y_true, y_pred, cost):
        return np.sum(cost * (y_true != y_pred))

    scorer = make_scorer(compute_cost, greater_is_better=False).set_score_request(cost=True)
    metadata, options = {"cost": pd.Series(WEIGHTS), "groups": WEIGHTS}, {"cv": GroupKFold(5)}
    expected = assert_matches_scikit_learn(X, Y, scorer, options, **metadata)
    pipeline = make_pipeline(lrjax.LogisticRegressionCV(alphas=ALPHAS, scoring=scorer, **options))
    assert_allclose(pipeline.fit(X, Y, **metadata)[-1].scores_, expected.scores_)


def test_logistic_regression_cv_refuses_metadata_without_routing():
    with pytest.raises(ValueError, match=r"no argument 'sample_weights'.*enable_metadata_routing"):
        lrjax.LogisticRegressionCV().fit(X, Y, sample_weights=WEIGHTS)


def test_cross_validate_scorers_get_every_class_and_the_coefficients():
    def compute_loss(estimator, X, y):
        scores = X @ estimator.coef_.T + estimator.intercept_
        log_proba = estimator.predict_log_proba(X)
        assert_allclose(np.diff(log_proba), np.diff(scores), atol=1e-12)
        return -log_proba[np.arange(len(y)), y].mean()

    y = np.where(np.arange(600) < 120, Y3 % 2, Y3)
    scoring = {"loss": "log_loss", "builtin": "neg_log_loss", "custom": compute_loss}
    scores = lrjax.cross_validate(
        objective_for(3, lrjax.L2(1.0)), X3, y, strengths=[0.1], cv=KFold(5), scoring=scoring
    ).scores
    assert_allclose([-scores.builtin, scores.custom], [scores.loss, scores.loss])
