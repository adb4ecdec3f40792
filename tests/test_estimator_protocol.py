"""scikit-learn's own checks."""

import pytest
from sklearn.utils.estimator_checks import check_estimator

import lrjax

pytestmark = pytest.mark.filterwarnings("ignore")  # its tiny data sets lack classes in folds


@pytest.mark.parametrize(
    ("name", "expected_failures"),
    [
        ("LogisticRegression", set()),
        ("LogisticRegressionCV", set()),
        ("OrdinalRegression", {"check_classifiers_classes"}),  # it refuses unordered strings
    ],
)
@pytest.mark.slow
def test_check_estimator(name, expected_failures):
    outcomes = check_estimator(getattr(lrjax, name)(), on_fail=None, on_skip=None)
    failed = {row["check_name"]: row["exception"] for row in outcomes if row["status"] == "failed"}
    assert failed.keys() == expected_failures, failed
    assert sum(row["status"] == "passed" for row in outcomes) > 55
