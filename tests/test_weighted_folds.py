"""Integer weights in cross-validation, against the rows that they stand for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.model_selection import KFold, PredefinedSplit, StratifiedKFold

import lrjax
from lrjax.studies.count_splits import split_counts
from tests.cases import tame_data
from tests.reference import objective_for

X, Y = tame_data("logit")
RIDGE = objective_for(2, lrjax.L2(1.0))

# Bickel, Hammel and O'Connell (1975), Science 187: admitted and rejected men, then women, in each
# of six Berkeley departments.
UCB_COUNTS = np.array(
    [
        [512, 313, 89, 19],
        [353, 207, 17, 8],
        [120, 205, 202, 391],
        [138, 279, 131, 244],
        [53, 138, 94, 299],
        [22, 351, 24, 317],
    ]
).ravel()
UCB_X = np.c_[np.tile([0, 0, 1, 1], 6), np.eye(6)[:, 1:].repeat(4, axis=0)]
UCB_REJECTED = np.tile([0, 1], 12)


def compute_total_error(estimator, X, y, sample_weight=1.0):
    """A score that depends on the scale of the weights."""
    return -np.sum(sample_weight * (estimator.predict(X) != y))


def test_cross_validate_count_table_matches_expanded_rows():
    result = lrjax.cross_validate(RIDGE, UCB_X, UCB_REJECTED, sample_weight=UCB_COUNTS)
    rows = np.repeat(np.arange(24), UCB_COUNTS)
    expected = lrjax.cross_validate(RIDGE, UCB_X[rows], UCB_REJECTED[rows])
    assert_allclose(result.table.log_loss, expected.table.log_loss, rtol=1e-6)
    assert result.best_strength == pytest.approx(expected.best_strength)
    assert result.best_strength * len(rows) < 1
    assert np.exp(result.best.params.coef[-1]) == pytest.approx(26, abs=1.5)


def test_cross_validate_proportions_of_trials_match_counted_rows():
    trials = UCB_COUNTS.reshape(12, 2).sum(axis=1)
    proportions = UCB_COUNTS[1::2] / trials
    result = lrjax.cross_validate(RIDGE, UCB_X[::2], proportions, sample_weight=trials)
    expected = lrjax.cross_validate(RIDGE, UCB_X, UCB_REJECTED, sample_weight=UCB_COUNTS)
    assert_allclose(result.table.log_loss, expected.table.log_loss, rtol=1e-6)


def test_cross_validate_population_counts_need_no_expansion():
    result = lrjax.cross_validate(RIDGE, UCB_X, UCB_REJECTED, sample_weight=UCB_COUNTS * 10**8)
    assert np.exp(result.best.params.coef[-1]) == pytest.approx(27.3, abs=0.1)  # unpenalised


def test_logistic_regression_cv_shuffles_count_table():
    model = lrjax.LogisticRegressionCV().fit(UCB_X, UCB_REJECTED, UCB_COUNTS)
    shuffled = lrjax.LogisticRegressionCV(cv=StratifiedKFold(5, shuffle=True, random_state=0))
    assert_allclose(model.scores_, shuffled.fit(UCB_X, UCB_REJECTED, UCB_COUNTS).scores_)
    assert np.exp(model.coef_[0, -1]) == pytest.approx(26, abs=1.5)


def draw_case(seed):
    """Counts, and the options of one call. The seed also selects the kind of `cv`."""
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.uniform(0.5, 3), len(Y))
    choices = [
        (int(rng.integers(2, 6)), False),
        (3, True),
        (KFold(3, shuffle=True, random_state=seed), False),
        (model_selection.TimeSeriesSplit(3), False),
        (model_selection.GroupKFold(3), True),
        (model_selection.StratifiedShuffleSplit(2, test_size=0.3, random_state=seed), False),
    ]
    cv, has_groups = choices[seed % len(choices)]
    class_weight = [None, "balanced", {1: 3}][rng.integers(3)]
    groups = rng.integers(0, 20, len(Y)) if has_groups else None
    return counts, groups, {"cv": cv, "class_weight": class_weight}


SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))]


@pytest.mark.parametrize("seed", SEEDS)
def test_cross_validate_counts_match_expanded_rows(seed):
    counts, groups, options = draw_case(seed)
    scoring = {"loss": "log_loss", "auc": "roc_auc", "errors": compute_total_error}
    result, expected = (
        lrjax.cross_validate(
            RIDGE,
            X[rows],
            Y[rows],
            sample_weight=weights,
            groups=None if groups is None else groups[rows],
            strengths=4,
            scoring=scoring,
            seed=seed,
            **options,
        )
        for rows, weights in ((slice(None), counts), (np.repeat(range(len(Y)), counts), None))
    )
    columns = ["strength", "objective", *scoring]
    assert_allclose(result.scores[columns], expected.scores[columns], rtol=1e-6)
    assert result.one_se_strength == pytest.approx(expected.one_se_strength)
    assert_allclose(result.best.params.coef, expected.best.params.coef, atol=1e-6)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_logistic_regression_cv_counts_match_expanded_rows(seed):
    counts, groups, options = draw_case(seed)
    scoring = [compute_total_error, None, "f1"][seed % 3]
    model, expected = (
        lrjax.LogisticRegressionCV(alphas=[300, 10, 0.1], scoring=scoring, **options).fit(
            X[rows], Y[rows], weights, groups=None if groups is None else groups[rows]
        )
        for rows, weights in ((slice(None), counts), (np.repeat(range(len(Y)), counts), None))
    )
    for name in "scores_", "alpha_", "coefs_paths_", "coef_":
        assert_allclose(getattr(model, name), getattr(expected, name), atol=1e-6, err_msg=name)


class FixedSplitter:
    """Holds row indices of its own, so it must be given the rows of X."""

    def split(self, X, y, groups):
        yield from KFold(2).split(Y)


@pytest.mark.parametrize(
    "options",
    [
        {"cv": KFold(2), "sampling_weights": True},
        {"cv": PredefinedSplit(np.arange(len(Y)) >= 200)},
        {"cv": FixedSplitter()},
    ],
)
def test_cross_validate_keeps_rows_undivided_when_asked(options):
    common = {"strengths": [0.1], "sample_weight": 1 + 5 * (np.arange(len(Y)) < 50)}
    result = lrjax.cross_validate(RIDGE, X, Y, **common, **options)
    expected = lrjax.cross_validate(RIDGE, X, Y, cv=list(KFold(2).split(X)), **common)
    assert_allclose(result.scores.log_loss, expected.scores.log_loss)


@pytest.mark.parametrize("scale", [10**3, 10**9])
def test_split_counts_past_the_limit_has_hypergeometric_variance(scale):
    counts, standardized = UCB_COUNTS * scale, []
    class_totals = np.bincount(UCB_REJECTED, counts)[UCB_REJECTED]
    for seed in range(20):
        splitter = StratifiedKFold(4, shuffle=True, random_state=seed)
        train, test = np.transpose(list(split_counts(splitter, counts, UCB_REJECTED)), (1, 0, 2))
        assert_array_equal(test.sum(axis=0), counts)
        assert_array_equal(train + test, np.tile(counts, (4, 1)))
        variance = counts * 3 / 16 * (1 - counts / class_totals)
        standardized.append((test - counts / 4) / np.sqrt(variance))
    assert np.std(standardized) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("splitter", "groups"),
    [(StratifiedKFold(4), None), (model_selection.LeaveOneGroupOut(), np.arange(24) // 8)],
)
def test_split_counts_past_the_limit_scales_deterministic_splits(splitter, groups):
    small, large = (
        np.array(list(split_counts(splitter, UCB_COUNTS * scale, UCB_REJECTED, groups)))
        for scale in (4, 4000)
    )
    assert_array_equal(large, small * 1000)


@pytest.mark.slow
@pytest.mark.parametrize("function", [lrjax.path, lrjax.cross_validate])
@pytest.mark.parametrize("penalty", [lrjax.L1(1.0), lrjax.L2(1.0)])
def test_default_grid_of_wide_count_table_matches_expanded_rows(function, penalty):
    features, y, counts = np.eye(8)[:4].repeat(2, axis=0), UCB_REJECTED[:8], UCB_COUNTS[:8]
    rows, objective = np.repeat(np.arange(8), counts), objective_for(2, penalty)
    actual = function(objective, features, y, sample_weight=counts, strengths=3)
    expected = function(objective, features[rows], y[rows], strengths=3)
    assert_allclose(actual.table.strength, expected.table.strength, rtol=1e-5)
