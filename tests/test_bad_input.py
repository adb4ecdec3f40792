import numpy as np
import optax
import pandas as pd
import pytest
from scipy import sparse

import lrjax
from tests.reference import base_data, objective_for

X, Y = base_data()


def changed(values, place, value):
    values = values.astype(float)
    values[place] = value
    return values


FRAME = pd.DataFrame(X, columns=["a", "Age", "c"])
CASES = [
    ({"X": FRAME.assign(Age=changed(X[:, 1], [4, 9], np.nan))}, "2 missing.*'Age'.*row 4"),
    ({"X": FRAME.assign(Age=pd.array([None, *range(599)]))}, "1 missing.*'Age'"),
    ({"X": np.ma.masked_greater(X, 3)}, "missing"),
    ({"X": changed(X, (7, 2), -np.inf)}, "1 infinite value in column 2.*row 7"),
    ({"X": changed(X, (7, 2), np.nan), "sample_weight": np.arange(600) != 7}, "1 missing"),
    ({"X": FRAME.assign(Age="old")}, "real numbers.*'Age'"),
    ({"X": X + 0j}, "real numbers"),
    ({"X": sparse.csc_array(changed(X, (7, 2), np.nan))}, "1 missing.*column 2.*row 7"),
    ({"X": sparse.csr_array(X + 1j)}, "real numbers"),
    ({"y": sparse.coo_array(Y)}, "y is sparse"),
    ({"X": X[:, 0]}, r"shape \(rows, features\)"),
    ({"X": X[:0], "y": Y[:0]}, "empty.*0 rows"),
    ({"X": X[:, :0]}, "empty.*0 columns"),
    ({"y": Y[1:]}, r"600 rows, so y must have shape \(600,\), not \(599,\)"),
    ({"y": Y[:, None]}, "y must have shape"),
    ({"y": changed(Y, [1, 2, 3], np.nan)}, "y has 3 missing"),
    ({"y": Y + 1}, "out of range.*has 2"),
    ({"y": 2 * Y - 1}, "out of range.*has -1"),
    ({"y": np.where(Y, "yes", "no")}, "y must hold real numbers"),
    ({"y": 0 * Y + 1}, r"only one class \(1\)"),
    ({"sample_weight": Y}, "only one class.*positive weight"),
    ({"objective": objective_for(3), "y": 3 * Y}, "out of range.*classes 0 to 2"),
    ({"objective": objective_for(3), "y": Y / 2}, "out of range.*has 0.5"),
    ({"objective": objective_for(3), "y": np.ones((600, 3))}, "sum to 1"),
    ({"sample_weight": changed(Y + 1, 5, -1)}, "negative.*row 5"),
    ({"sample_weight": 0 * Y}, "zero in every row"),
    ({"sample_weight": changed(Y, 5, np.inf)}, "sample_weight has 1 infinite"),
    ({"sample_weight": Y[1:]}, "sample_weight must have shape"),
    ({"offset": changed(Y, 5, np.nan)}, "offset has 1 missing"),
    ({"init": lrjax.Params(np.zeros(2), 0.0)}, "3 columns, so coef"),
    ({"init": lrjax.Params(np.full(3, np.nan), 0.0)}, "not finite at the starting point"),
    ({"objective": lrjax.logistic()}, "must be an lrjax.Objective"),
    ({"objective": objective_for(2, "l2")}, "penalty must be"),
    ({"objective": objective_for(2, lrjax.L2(-1))}, "strength must be finite and not negative"),
    ({"objective": objective_for(2, lrjax.ElasticNet(1, 2))}, "l1_ratio must be between"),
    ({"objective": objective_for(2, lrjax.L2(1, weights=[1, 2]))}, "one weight for each"),
]


@pytest.mark.parametrize(("fault", "message"), CASES)
@pytest.mark.parametrize("fit", ["solve", "train", "compare"])
def test_the_error_names_the_cause(fit, fault, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(lrjax, fit)(**{"objective": objective_for(2), "X": X, "y": Y} | fault)


def test_one_nan_in_large_data_is_found():
    large_X, large_y = base_data(40_000)
    with pytest.raises(ValueError, match=r"1 missing.*row 39999"):
        lrjax.solve(objective_for(2), changed(large_X, (-1, 0), np.nan), large_y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": optax.adam}, r"such as optax\.adam\(0\.01\)"),
        ({"batch_size": 0}, "batch_size must be a whole number"),
        ({"epochs": 2.5}, "epochs must be a whole number"),
        ({"epochs": 10**8, "batch_size": 1}, "optax can count only"),
        ({"validation": (X[:, :2], Y)}, "validation X has 2 columns"),
        ({"validation": (FRAME[["c", "Age", "a"]], Y)}, "same columns"),
        ({"validation": (X, Y + 1)}, "In validation: y is out of range"),
        ({"validation": (changed(X, (0, 0), np.nan), Y)}, "validation X has 1 missing"),
        ({"validation": (X, Y), "offset": X[:, 0]}, "offset must be given for both"),
    ],
)
def test_bad_training_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lrjax.train(objective_for(2), FRAME, Y, **options)


def test_a_penalty_in_the_place_of_the_loss():
    with pytest.raises(TypeError, match="passed as penalty="):
        lrjax.Objective(lrjax.logistic(), lrjax.L2(1.0))


def test_prediction_checks_its_input():
    model = lrjax.logistic()
    with pytest.raises(ValueError, match="X has 2 columns"):
        model.predict_proba(model.init(3), X[:, :2])
    with pytest.raises(ValueError, match="1 missing"):
        model.predict_proba(model.init(3), changed(X, (0, 0), np.nan))
