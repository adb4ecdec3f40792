import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import lrjax
from tests import cases
from tests.cases import labels_for
from tests.oracle import Spec
from tests.reference import base_data

LINKS = ["logit", "probit", "cloglog"]
X = base_data()[0]
Y = labels_for("ordinal", np.random.default_rng(3), X)
PLAIN = lrjax.Objective(lrjax.ordinal(4))


@pytest.mark.parametrize("link", LINKS)
def test_the_ordinal_loss_is_exact_far_in_the_tails(link):
    products = np.r_[-30, -13, -5, -0.3, 0, 2, 5, 13, 30, 300, 1e4]
    cutpoints, model = np.array([-1.0, 0.0, 1e-3]), lrjax.ordinal(4, link)
    params, spec = lrjax.Params(np.ones(1), cutpoints), Spec("ordinal", 4, link)
    log_proba = model.predict_log_proba(params, products[:, None])
    for level in range(4):
        y = np.array([level])
        expected = [spec.value(params.coef, cutpoints, np.array([[x]]), y) for x in products]
        found = [lrjax.Objective(model)(params, [[x]], y) for x in products]
        assert_allclose(found, expected, rtol=1e-9, atol=1e-300)
        assert_allclose(-log_proba[:, level], expected, rtol=1e-9, atol=1e-300)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_probit_keeps_its_slope_and_curvature_in_the_tails(dtype):
    z = np.array([-1e4, -100, -12.5, -11.5, -7.5, -6.5, -1, 0, 3])
    slope = np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))
    curvature = np.where(z < -50, 1 - 1 / np.minimum(z, -1) ** 2, slope * (z + slope))
    gradient = jax.grad(lambda z: lrjax.logistic_loss(z, 1.0, "probit"))
    with jax.enable_x64(dtype == np.float64):
        found = jax.jit(jax.vmap(jax.value_and_grad(gradient)))(z.astype(dtype))
    assert_allclose(found[0], -slope, rtol=1e-12 if dtype == np.float64 else 1e-5)
    assert_allclose(found[1], curvature, rtol=1e-6 if dtype == np.float64 else 1e-3)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_predictions_far_from_the_data_are_finite(link, dtype):
    for model in lrjax.logistic(link), lrjax.ordinal(4, link):
        params = lrjax.Params(np.ones(3, dtype), model.untrained_intercept().astype(dtype))
        log_proba = model.predict_log_proba(params, (2000 * X).astype(dtype))
        assert np.isfinite(log_proba).all()
        assert_allclose(np.exp(log_proba).sum(axis=1), 1, atol=1e-3)


@pytest.mark.parametrize("link", ["probit", "cloglog"])
def test_two_levels_are_the_binary_model_mirrored(link):
    y = base_data()[1]
    binary = lrjax.Params(np.array([0.5, -1, 2]), np.array(0.3))
    ordinal = lrjax.Params(-binary.coef, binary.intercept[None])
    expected = lrjax.Objective(lrjax.logistic(link))(binary, X, y)
    assert lrjax.Objective(lrjax.ordinal(2, link))(ordinal, X, 1 - y) == pytest.approx(expected)


def test_the_published_proportional_odds_table(data_folder):
    table = pd.read_csv(data_folder / "ucla_ologit.csv")
    y = table["apply"].map({"unlikely": 0, "somewhat likely": 1, "very likely": 2})
    best = lrjax.solve(lrjax.Objective(lrjax.ordinal(3)), table[["pared", "public", "gpa"]], y)
    assert_allclose(best.params.coef, [1.04769, -0.05879, 0.61594], atol=3e-4)
    assert_allclose(best.params.intercept, [2.2039, 4.2994], atol=1e-3)


def test_an_offset_is_part_of_the_linear_predictor():
    shift = np.array([3.0, -2.0, 1.0])
    plain, shifted = (lrjax.solve(PLAIN, X, Y, offset=X @ (k * shift) + 50 * k) for k in (0, 1))
    assert_allclose(shifted.params.coef, plain.params.coef - shift, atol=1e-8)
    assert_allclose(shifted.params.intercept, plain.params.intercept + 50, atol=1e-8)


def test_empty_levels_are_named_and_the_rest_are_fitted():
    objective, levels = lrjax.Objective(lrjax.ordinal(9)), np.array([1, 2, 5, 6])
    with pytest.warns(lrjax.ConvergenceWarning, match="class 0, 3, 4, 7, 8"):
        best = lrjax.solve(objective, X, levels[Y])
    assert best.converged
    assert best.value == pytest.approx(Spec("ordinal", 4).optimum(X, Y)[0], rel=1e-10)
    assert (np.diff(best.params.intercept) >= 0).all()
    log_proba = objective.model.predict_log_proba(best.params, X)
    assert np.isfinite(log_proba).all()
    assert np.delete(log_proba, levels, axis=1).max() < -25


def test_a_start_with_equal_cutpoints_and_a_far_outlier():
    far, start = np.r_[X, [[-2000.0, 0, 0]]], lrjax.Params(np.zeros(3), np.zeros(3))
    y = np.r_[Y, 2]
    best = lrjax.solve(PLAIN, far, y, init=start)
    assert best.converged
    assert best.value == pytest.approx(Spec("ordinal", 4).optimum(far, y)[0], rel=1e-10)


@pytest.mark.parametrize("link", ["probit", "cloglog"])
@pytest.mark.parametrize("side", [0, 1])
def test_quasi_separation_is_named_in_thin_tails(link, side):
    X, y = cases.tame_data(link)
    X[:, 4] = (y == side) & (np.arange(400) % 9 == 0)
    with pytest.warns(lrjax.ConvergenceWarning, match="separation: column 4 can"):
        assert not lrjax.solve(lrjax.Objective(lrjax.logistic(link)), X, y).converged


def test_ordinal_separation_names_the_column():
    with pytest.warns(lrjax.ConvergenceWarning, match="separation: column 1 can"):
        assert not lrjax.solve(PLAIN, X, np.digitize(X[:, 1], [-1, 0, 1])).converged


@pytest.mark.slow
def test_ordinal_solve_works_under_vmap_with_a_level_missing():
    labels = jnp.stack([Y, np.where(Y == 1, 2, Y), np.where(Y == 1, 7, Y)])
    fits = jax.vmap(lambda y: lrjax.solve(PLAIN, jnp.asarray(X), y))(labels)
    assert fits.converged.tolist() == [True, True, False]
    merged = Spec("ordinal", 3).optimum(X, np.array([0, 1, 1, 2])[Y])[0]
    assert_allclose(fits.value[:2], [Spec("ordinal", 4).optimum(X, Y)[0], merged], rtol=1e-5)


def test_a_custom_ordinal_loss_gets_scores_and_a_level():
    def by_hand(score, level):
        cumulative = jnp.r_[0, jax.nn.sigmoid(score), 1]
        return -jnp.log(cumulative[level + 1] - cumulative[level])

    best = lrjax.solve(lrjax.Objective(lrjax.ordinal(4), by_hand, lrjax.L1(0.02)), X, Y)
    assert (best.converged, best.certificate) == (True, "stationarity")
    assert best.value == pytest.approx(Spec("ordinal", 4, l1=0.02).optimum(X, Y)[0], rel=1e-9)


@pytest.mark.parametrize(("link", "batch_size"), [("logit", None), ("cloglog", 32)])
def test_training_reaches_the_ordinal_optimum_on_raw_columns(link, batch_size):
    raw = X * [1e3, 1, 1e-2] + [5e4, 0, 3]
    objective = lrjax.Objective(lrjax.ordinal(4, link), penalty=lrjax.L2(1e-6))
    run = lrjax.train(objective, raw, Y, batch_size=batch_size)
    assert run.value == pytest.approx(
        Spec("ordinal", 4, link, l2=1e-6).optimum(raw, Y)[0], rel=1e-4
    )
    assert objective(run.params, raw, Y) == pytest.approx(run.value, rel=1e-9)
    assert run.history.objective[0] == pytest.approx(np.log(4))
    predicted = objective.model.predict(run.params, raw)
    assert run.history.accuracy.iloc[-1] == pytest.approx((predicted == Y).mean())


def test_default_training_survives_cloglog_on_skewed_columns():
    skewed, objective = np.exp(1.5 * X), lrjax.Objective(lrjax.ordinal(4, "cloglog"))
    run = lrjax.train(objective, skewed, Y, batch_size=32)
    assert run.value == pytest.approx(Spec("ordinal", 4, "cloglog").optimum(skewed, Y)[0], rel=1e-3)


def test_wild_steps_leave_the_cutpoints_ordered():
    y = np.where(np.arange(600) % 100 == 0, Y, np.where(Y == 1, 2, Y))  # a narrow level
    run = lrjax.train(PLAIN, X, y, optax.adam(0.5), batch_size=8, epochs=3, record_every=1)
    assert np.isfinite(run.history.objective).all()
    assert (np.diff(run.params.intercept) > 0).all()


def test_compare_takes_the_ordinal_model():
    race = lrjax.compare(PLAIN, X, Y, {"full": lrjax.Method()}, seeds=1, epochs=200)
    assert race.table.final_gap["full"] < 1e-6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lrjax.logistic("tanh"), "link must be one of 'logit', 'probit', 'cloglog'"),
        (lambda: lrjax.ordinal(1), "n_classes must be"),
        (lambda: lrjax.Objective(lrjax.ordinal(3), fit_intercept=False), "cutpoints"),
        (lambda: lrjax.solve(PLAIN, X, Y + 1), "levels 0 to 3"),
        (lambda: lrjax.solve(PLAIN, X, Y, offset=X), r"offset must have shape \(600,\)"),
        (lambda: PLAIN(lrjax.Params(np.zeros(3), np.array([1.0, 0, 2])), X, Y), "must rise"),
    ],
)
def test_the_error_names_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
