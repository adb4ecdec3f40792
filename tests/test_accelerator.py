"""The code that a GPU runs. Without one, the CPU runs it in its place."""

import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import lrjax
from lrjax import devices
from lrjax.arrays import jit_deterministic
from lrjax.placement import place_problem
from lrjax.problem import Problem
from lrjax.scale.intake import take_in
from lrjax.studies import members
from tests import reference
from tests.cases import hard_case
from tests.reference import class_data, objective_for

RIDGE = objective_for(2, lrjax.L2(1e-3))
X, Y = class_data(1003, 20, 2)  # 62 tiles of 16 rows, and 11 more rows
RAW = X * np.geomspace(0.01, 100, 20) + 1000 * (np.arange(20) == 15)
WEIGHTS = np.arange(len(Y)) % 3 * 1.0


@pytest.fixture(autouse=True)
def accelerator(monkeypatch):
    monkeypatch.setattr(devices, "is_accelerator", lambda device: True)


def load(objective, X, y, sample_weight=None, offset=None):
    return take_in(objective, (X, y, sample_weight, offset, None), None, None)


@pytest.mark.parametrize(
    ("model", "column_count"),
    [(lrjax.logistic(), 20), (lrjax.logistic("cloglog"), 5), (lrjax.ordinal(2, "probit"), 17)],
)
def test_tiled_pass_matches_the_objective_and_ignores_padding(model, column_count):
    features = X[:, :column_count] - 1e4  # a padding row is 1e4 from the centre
    objective, offset = lrjax.Objective(model, penalty=lrjax.L2(0.1)), X[:, 0] ** 2 / 9
    coef = np.linspace(0.05, 0.1, column_count)
    params = lrjax.Params(coef, model.untrained_intercept() + model.sign * 1e4 * coef.sum())
    data = load(objective, features, Y, offset=offset)
    with data.scope():
        problem = place_problem(data)
        assert problem.design.is_accelerated
        internal = problem.from_user(params)
        result = jax.jit(Problem.evaluate)(problem, internal)
        gradient = problem.user_slope(internal, jax.device_get(result.gradient))
        value, expected = jax.jit(jax.value_and_grad(objective))(params, features, Y, None, offset)
    assert_allclose(result.value, value, rtol=1e-9)
    assert_allclose(gradient.coef, expected.coef, rtol=1e-7)
    assert_allclose(gradient.intercept, expected.intercept, rtol=1e-7)


def test_gradient_pass_neither_gathers_nor_loops():
    problem = place_problem(load(RIDGE, jnp.asarray(X), jnp.asarray(Y)))
    traced = jax.jit(Problem.evaluate).trace(problem, problem.untrained)
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.reduce" in program
    assert not re.search(r"stablehlo\.(gather|while|dynamic_slice|dot_general)", program)


def test_solve_keeps_row_values_on_the_device_and_certifies_in_float32():
    features = RAW.astype(np.float32)
    arrays = jax.device_put((features, Y.astype(np.int32), np.float32(WEIGHTS * 1e30)))
    data = load(RIDGE, *arrays)
    assert all(isinstance(values, jax.Array) for values in jax.tree.leaves(data.rows))
    assert data.class_shares()[1] == pytest.approx(np.average(Y, weights=WEIGHTS))
    best = lrjax.solve(RIDGE, *arrays[:2], sample_weight=arrays[2])
    value = reference.value(jax.device_get(best.params), features, Y, 1e-3, weights=WEIGHTS)
    assert best.converged
    assert value <= reference.newton(features, Y, 1e-3, WEIGHTS)[0] * (1 + best.tol)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("y", 2.0, "row 7 has 2"),
        ("y", np.nan, "y has 1 missing"),
        ("sample_weight", -1.0, "negative in 1 of"),
        ("sample_weight", np.inf, "sample_weight has 1 infinite"),
        ("offset", np.nan, "offset has 1 missing"),
    ],
)
def test_invalid_row_values_on_the_device_get_the_usual_error(name, value, message):
    values = {"y": Y * 1.0, "sample_weight": WEIGHTS + 1, "offset": X[:, 0].copy()}
    values[name][7] = value
    with pytest.raises(ValueError, match=message):
        lrjax.solve(RIDGE, jnp.asarray(X), **jax.tree.map(jnp.asarray, values))


def test_unrolled_steps_match_numpy_wherever_the_run_pauses():
    options = {"batch_size": 24, "epochs": 2, "shuffle": False, "standardize": False}
    run, paused = (
        lrjax.train(RIDGE, X, Y, optax.sgd(0.1, momentum=0.5), record_every=every, **options)
        for every in (None, 5)
    )
    assert_array_equal(paused.params.coef, run.params.coef)
    A, theta, velocity = np.c_[X, np.ones(len(X))], np.zeros(21), 0
    for start in 2 * list(range(0, len(X), 24)):
        rows, labels = A[start : start + 24], Y[start : start + 24]
        gradient = rows.T @ (1 / (1 + np.exp(-rows @ theta)) - labels)
        velocity = 0.5 * velocity + (gradient + len(rows) * 1e-3 * np.append(theta[:-1], 0)) / 24
        theta = theta - 0.1 * velocity
    assert_allclose(run.params.coef, theta[:-1], rtol=1e-10)


def test_jit_deterministic_works_under_every_transformation():
    square = jit_deterministic(lambda value: value**2)
    assert square(3.0) == jax.jit(square)(3.0) == 9
    assert jax.grad(square)(3.0) == jax.jit(jax.grad(square))(3.0) == 6
    assert jax.vmap(square)(jnp.arange(3.0)).tolist() == [0, 1, 4]


@pytest.mark.slow
@pytest.mark.parametrize("standardize", [True, False])
def test_sweep_matches_train(standardize):
    options = {"batch_size": 24, "epochs": 2, "standardize": standardize}
    table = lrjax.sweep(RIDGE, X, Y, optax.adam, learning_rates=[0.1, 0.01], seeds=2, **options)
    run = lrjax.train(RIDGE, X, Y, optax.adam(0.01), seed=1, **options)
    assert table["value"].iloc[-1] == pytest.approx(run.value, rel=1e-9)


@pytest.mark.slow
def test_sweep_over_seeds_gathers_little_for_each_member(monkeypatch):
    class Measured(Exception):
        pass

    def measure_steps(*arguments):
        if arguments[5] is members._advance_member:
            raise Measured(map_members.lower(*arguments).compile().memory_analysis())
        return map_members(*arguments)

    map_members = members._map_members
    monkeypatch.setattr(members, "_map_members", measure_steps)
    features, y = np.tile(np.float32(X), (400, 1)), np.tile(Y, 400)  # 32 MB
    with pytest.raises(Measured) as measured:
        lrjax.sweep(RIDGE, features, y, optax.sgd, learning_rates=[0.1], seeds=8, batch_size=64)
    assert measured.value.args[0].temp_size_in_bytes < 8 * features.nbytes * 0.75


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The fit does not survive rounding")
@pytest.mark.parametrize(
    ("model", "penalty"), [("logit", "L2"), ("softmax", "L2"), ("logit", "L1")]
)
def test_float32_convergence_holds_against_float64_on_hard_data(model, penalty):
    for seed in range(6):
        case, features, y, weights = hard_case(model, penalty, seed, 30_000)
        features = features.astype(np.float32)
        arrays = jax.device_put((features, np.int32(y), np.float32(weights)))
        best = jax.device_get(lrjax.solve(case.objective, *arrays[:2], sample_weight=arrays[2]))
        assert best.converged or best.status == lrjax.Status.IMPRECISE, seed
        assert case.gap(best.params, features, y, weights) <= max(best.tol, best.gap), seed


def train_with_checkpoint(storage, path=None, stop_step=None):
    """Many rows share each sparse column, so the order of its sum shows."""

    def interrupt(so_far):
        if so_far.n_iter == stop_step:
            raise KeyboardInterrupt

    features, y = class_data(8192, 20, 2)
    features = np.float32(features * (features > 0))
    features = sparse.csr_array(features) if storage == "sparse" else features
    options = {"batch_size": 512, "epochs": 4, "checkpoint": path, "callback": interrupt}
    return lrjax.train(RIDGE, features, y, **options)


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_checkpoint_from_another_process_resumes_bit_for_bit(storage, tmp_path):
    script = (
        "import sys, tests.conftest, tests.test_accelerator as t\n"
        "t.devices.is_accelerator = lambda device: True\n"
        "t.train_with_checkpoint(*sys.argv[1:], stop_step=32)"
    )
    command = [sys.executable, "-c", script, storage, tmp_path / "run.npz"]
    child = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True)
    assert b"KeyboardInterrupt" in child.stderr
    resumed, whole = (train_with_checkpoint(storage, path) for path in (command[-1], None))
    assert_array_equal(resumed.params.coef, whole.params.coef)
    assert resumed.history.equals(whole.history)
