import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, make_scorer, roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit

import lrjax
from tests.cases import N_FEATURES, Case, tame_data
from tests.reference import draw_labels, objective_for
from tests.test_shapes import assert_l1_optimal

X, Y = tame_data("logit")
WEIGHTS = np.random.default_rng(1).integers(1, 4, len(Y))
RIDGE, LASSO = objective_for(2, lrjax.L2(1.0)), objective_for(2, lrjax.L1(1.0))


@pytest.mark.parametrize(
    ("model", "penalty"),
    [("logit", "elastic"), pytest.param("ordinal", "group+", marks=pytest.mark.slow)],
)
def test_a_path_starts_where_the_last_coefficient_goes_and_is_exact_throughout(model, penalty):
    X, y = tame_data(model)
    factors = np.r_[0.0, np.ones(N_FEATURES - 1)]

    def case(strength):
        return Case(model, penalty, strength, factors, (-0.1, np.inf))

    fits = lrjax.path(case(7.0).objective, X, y, strengths=6, sample_weight=WEIGHTS)
    assert fits.table.converged.all()
    assert fits.params.coef.shape == (6, N_FEATURES)
    assert (np.diff(fits.strengths) < 0).all()
    assert_array_equal(fits.results[0].params.coef != 0, factors == 0)
    assert abs(case(0.999 * fits.strengths[0]).spec.optimum(X, y, WEIGHTS)[1][1:]).max() > 1e-6
    for strength, result in zip(fits.strengths, fits.results, strict=True):
        assert case(strength).gap(result.params, X, y, WEIGHTS) < 1e-10
        assert case(strength).objective(result.params, X, y, WEIGHTS) == pytest.approx(result.value)


@pytest.mark.parametrize("objective", [RIDGE, LASSO])
def test_the_grid_spans_the_useful_strengths_in_any_units(objective):
    raw = X * 10.0 ** np.linspace(-2, 4, N_FEATURES)
    fits = lrjax.path(objective, raw, Y, strengths=12, sample_weight=WEIGHTS)
    nothing = Case("logit", "L1", 1e9).spec.optimum(raw, Y, WEIGHTS)[0]
    everything = Case("logit", "L2", 0.0).spec.optimum(raw, Y, WEIGHTS)[0]
    assert fits.table.objective.iloc[0] == pytest.approx(nothing, rel=0.011)
    assert fits.table.objective.iloc[-1] == pytest.approx(everything, rel=0.02)


@pytest.mark.slow
def test_a_wide_path_screens_out_no_column_that_matters():
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(150, 5000)) + rng.normal(size=(150, 1))
    y = draw_labels(rng, wide[:, :10].sum(axis=1) / 2)
    fits = lrjax.path(LASSO, wide, y, strengths=12)
    assert fits.strengths[0] == pytest.approx(abs(wide.T @ (y - y.mean())).max() / 150)
    assert fits.table.n_nonzero[0] == 0
    for strength, result in zip(fits.strengths[1:], fits.results[1:], strict=True):
        assert_l1_optimal(result, wide, y, strength)


def test_a_path_is_scored_on_the_validation_set():
    options = {"strengths": [0.001, 1.0, 0.03], "sample_weight": WEIGHTS[:300]}
    held_out = X[300:], Y[300:], WEIGHTS[300:]
    fits = lrjax.path(
        RIDGE, X[:300], Y[:300], validation=held_out, scoring=["log_loss", "roc_auc"], **options
    )
    assert fits.strengths.tolist() == [1.0, 0.03, 0.001]
    for result, row in zip(fits.results, fits.table.itertuples(), strict=True):
        p = RIDGE.model.predict_proba(result.params, X[300:])[:, 1]
        assert row.log_loss == pytest.approx(log_loss(Y[300:], p, sample_weight=WEIGHTS[300:]))
        assert row.roc_auc == pytest.approx(roc_auc_score(Y[300:], p, sample_weight=WEIGHTS[300:]))
    assert fits.best is fits.results[fits.table.log_loss.idxmin()]
    assert fits.best_strength == fits.strengths[fits.table.log_loss.idxmin()]


def test_cross_validation_matches_a_scikit_learn_loop_and_makes_both_choices():
    strengths = np.geomspace(3, 1e-4, 8)
    found = lrjax.cross_validate(
        RIDGE, X, Y, strengths=strengths, sample_weight=WEIGHTS, sampling_weights=True, seed=3
    )
    expected = np.zeros((5, 8))
    for fold, (train, test) in enumerate(
        StratifiedKFold(5, shuffle=True, random_state=3).split(X, Y)
    ):
        for i, strength in enumerate(strengths):
            peer = LogisticRegression(
                alpha=strength * WEIGHTS[train].sum(), tol=1e-12, solver="newton-cholesky"
            )
            p = peer.fit(X[train], Y[train], WEIGHTS[train]).predict_proba(X[test])
            expected[fold, i] = log_loss(Y[test], p, sample_weight=WEIGHTS[test])
    assert_allclose(found.scores.log_loss, expected.ravel(), rtol=1e-8)
    mean, se = expected.mean(axis=0), expected.std(axis=0, ddof=1) / np.sqrt(5)
    assert_allclose(found.table[["log_loss", "log_loss_se"]].T, [mean, se], rtol=1e-6)
    assert found.best_strength == strengths[mean.argmin()]
    assert found.one_se_strength == strengths[mean <= mean.min() + se[mean.argmin()]].max()
    assert found.one_se_strength > found.best_strength
    for strength, fit in (found.best_strength, found.best), (found.one_se_strength, found.one_se):
        assert Case("logit", "L2", strength).gap(fit.params, X, Y, WEIGHTS) < 1e-10


@pytest.mark.slow
@pytest.mark.parametrize(("objective", "l1_ratio"), [(RIDGE, 0), (LASSO, 1)])
def test_large_folds_skip_the_rows_that_they_lack_and_count_repeats(objective, l1_ratio):
    rng = np.random.default_rng(0)
    tall = rng.normal(size=(40_000, 30))
    y = draw_labels(rng, tall[:, :5].sum(axis=1) / 2)
    train, test = rng.integers(5_000, 40_000, 30_000), np.arange(5_000)
    strengths = [0.02, 1e-3, 1e-13, 1e-14]
    found = lrjax.cross_validate(objective, tall, y, strengths=strengths, cv=[(train, test)])
    assert found.scores.n_iter.iloc[-1] == 0
    for strength, loss in zip(strengths, found.scores.log_loss, strict=True):
        alpha = strength * len(train)
        peer = LogisticRegression(
            alpha=alpha, l1_ratio=l1_ratio, solver="saga", tol=1e-8, random_state=0
        )
        p = peer.fit(tall[train], y[train]).predict_proba(tall[test])
        assert loss == pytest.approx(log_loss(y[test], p), rel=2e-5)


@pytest.mark.parametrize("objective", [RIDGE, LASSO])
def test_rows_of_weight_zero_change_neither_the_grid_nor_the_scores(objective):
    options = {"strengths": 4, "min_ratio": 1e-3, "cv": [(np.arange(200), np.arange(200, 300))]}
    weights = WEIGHTS * (np.arange(len(Y)) < 300)
    weighted = lrjax.cross_validate(objective, X, Y, sample_weight=weights, **options)
    dropped = lrjax.cross_validate(
        objective, X[:300], Y[:300], sample_weight=weights[:300], **options
    )
    columns = ["strength", "log_loss", "objective"]
    assert_allclose(weighted.scores[columns], dropped.scores[columns], rtol=1e-8)
    assert weighted.best.value == pytest.approx(dropped.best.value)


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_the_folds_threads_keep_the_caller_s_float64():
    with jax.enable_x64(True):
        *arrays, offset = map(jax.numpy.asarray, (X, Y, X[:, 0]))
        found = lrjax.cross_validate(RIDGE, *arrays, offset=offset, strengths=[0.1])
    expected = lrjax.cross_validate(RIDGE, X, Y, offset=X[:, 0], strengths=[0.1])
    assert_allclose(found.scores.log_loss, expected.scores.log_loss)


def test_held_out_rows_do_not_shape_a_fold_s_model():
    seen, split = [], [(np.arange(300), np.arange(300, 400))]

    def remember(fit, *_, **__):
        seen.append(np.r_[fit.params.coef, fit.params.intercept])
        return 0.0

    wild_X, wild_y = np.r_[X[:300], 1e6 * X[300:] + 1e5], np.r_[Y[:300], 1 - Y[300:]]
    for data in (X, Y), (wild_X, wild_y):
        lrjax.cross_validate(LASSO, *data, strengths=[0.05, 0.001], cv=split, scoring=remember)
    assert_allclose(seen[:2], seen[2:], atol=1e-9)
    assert_array_equal(np.equal(seen[:2], 0), np.equal(seen[2:], 0))


def test_splitters_groups_and_scorers():
    seen = []

    def remember(_, held_out, __):
        seen.append(np.flatnonzero((X[:, None] == held_out[None]).all(axis=2).any(axis=1)))
        return 0.0

    groups = np.arange(400) // 10
    lrjax.cross_validate(RIDGE, X, Y, strengths=[0.1], cv=4, groups=groups, scoring=remember)
    assert sorted(np.concatenate([np.unique(groups[rows]) for rows in seen])) == list(range(40))
    scoring = {"hits": "accuracy", "own": make_scorer(log_loss, response_method="predict_proba")}
    found = lrjax.cross_validate(
        RIDGE, X, Y, strengths=[100, 0.1], cv=TimeSeriesSplit(3), scoring=scoring
    )
    assert found.best_strength == 0.1  # more hits are better
    first = Case("logit", "L2", 0.1).spec
    p = first.probabilities(*first.optimum(X[:100], Y[:100])[1:], X[100:200])
    assert found.scores.own[1] == pytest.approx(log_loss(Y[100:200], p))


def test_a_class_that_one_fold_lacks_on_sparse_data_with_an_offset():
    X, y = tame_data("softmax")
    y = np.where(np.arange(400) < 100, y, y % 2)
    offset = np.random.default_rng(0).normal(size=(400, 3))
    options = {"strengths": [0.1], "cv": KFold(4), "offset": offset}
    with pytest.warns(lrjax.ConvergenceWarning, match="In fold 0: No row of y has class 2"):
        found = lrjax.cross_validate(
            objective_for(3, lrjax.L2(1.0)), sparse.csc_array(X), y, **options
        )
    assert found.scores.converged.all()
    assert found.scores.log_loss.max() < 3  # rows of the unseen class would each cost 46
    spec = Case("softmax", "L2", 0.1).spec
    p = spec.probabilities(
        *spec.optimum(X[:300], y[:300], None, offset[:300])[1:], X[300:], offset[300:]
    )
    assert found.scores.log_loss[3] == pytest.approx(log_loss(y[300:], p, labels=[0, 1, 2]))


def test_fits_that_fail_are_counted_in_one_warning():
    with pytest.warns(lrjax.ConvergenceWarning, match="2 of 2 fits did not converge") as caught:
        fits = lrjax.path(RIDGE, X, Y, strengths=[0.1, 1e-4], max_iter=1, sample_weight=WEIGHTS)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert not fits.table.converged.any()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"objective": objective_for(2)}, "no penalty"),
        ({"objective": objective_for(2, lrjax.L1(1, np.zeros(12)))}, "weights are all zero"),
        ({"strengths": 0.1}, "whole number"),
        ({"strengths": [1, -1]}, "positive numbers"),
        ({"min_ratio": 2}, "between 0 and 1"),
        ({"strengths": [1], "min_ratio": 0.1}, "Pass a count"),
        ({"scoring": "auc"}, "no score called 'auc'"),
        ({"scoring": []}, "scoring must be"),
        ({"scoring": {"objective": "accuracy"}}, "its own column 'objective'"),
        ({"scoring": "accuracy", "y": 0.1 + 0.8 * Y, "strengths": [1]}, "y holds probabilities"),
        ({"scoring": lambda fit, X, y: 0, "sample_weight": WEIGHTS, "strengths": [1]}, "must take"),
        ({"cv": 1}, "cv must be a whole number"),
        ({"cv": iter([])}, "no folds"),
        ({"cv": [([0, 1, 2], [2, 3])]}, "both fit and score row 2"),
        ({"cv": [([0, 1], [400])]}, "Fold 0 must be a pair"),
        (
            {"cv": [([0, 2], [1])], "strengths": [1]},
            "training rows of fold 0: y has only one class",
        ),
        (
            {"cv": KFold(4), "sample_weight": (np.arange(400) >= 100) / 2},
            "Fold 0 has no row.*to score",
        ),
        ({"sampling_weights": "no"}, "sampling_weights must be True or False"),
        ({"class_weight": "balanced", "y": 0.1 + 0.8 * Y}, "class_weight needs a class"),
        ({"cv": KFold(4), "sample_weight": WEIGHTS * 10**6}, "limit of 1,048,576 rows for KFold"),
        ({"groups": [1, 2]}, "groups must have shape"),
        ({"X": np.where(X > 5, np.nan, X)}, "X has .* missing"),
    ],
)
def test_the_error_names_the_cause(fault, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lrjax.cross_validate(**{"objective": RIDGE, "X": X, "y": Y} | fault)


def test_a_path_says_that_it_cannot_be_traced():
    with pytest.raises(TypeError, match="cannot run under jit"):
        jax.jit(lambda X: lrjax.path(RIDGE, X, Y))(X)
