"""Figures of fits that carry their own names and intervals."""

from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lrjax
from lrjax import Objective, plots, regress
from tests.test_inference import DATA, fitted

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def read_estimates(ax, class_index=0):
    """The value and the interval that the axes show for each name."""
    lines = [line for line in ax.lines if line.get_linestyle() == "None" and len(line.get_xdata())]
    intervals = np.array(ax.collections[class_index].get_segments())[:, :, 0]
    names = [label.get_text() for label in ax.get_yticklabels()]
    return pd.DataFrame(np.c_[lines[class_index].get_xdata(), intervals], names).sort_index()


@pytest.mark.parametrize("kind", ["logistic", "ordinal", "softmax"])
def test_odds_ratios_of_a_summary_use_its_table(kind):
    fit = fitted(kind, "a + town")
    table = fit.table.loc[2] if kind == "softmax" else fit.table
    expected = table.loc[["a", "town[T.v]", "town[T.w]"], ["coef", "ci_low", "ci_high"]]
    for plot, transform in (plots.odds_ratios, np.exp), (plots.coefficients, np.asarray):
        ax = plot(fit)
        actual = read_estimates(ax, class_index=int(kind == "softmax"))
        assert actual.index.tolist() == expected.index.tolist()
        assert_allclose(actual, transform(expected))
    if kind == "softmax":
        assert [text.get_text() for text in ax.get_legend().get_texts()] == ["1 vs 0", "2 vs 0"]


def test_coefficients_of_a_table_are_its_rows():
    table = fitted("logistic").table.loc[["b", "c"]]
    assert_allclose(read_estimates(plots.coefficients(table)), table[["coef", "ci_low", "ci_high"]])


def test_odds_ratios_show_no_value_for_an_aliased_column():
    ax = plots.odds_ratios(regress("y ~ a + I(2 * a) + b + c", DATA))
    assert ax.get_yticklabels()[-1].get_text() == "I(2 * a)"
    assert np.isnan(ax.lines[1].get_xdata()[-1])


@pytest.mark.slow
@pytest.mark.parametrize(("model", "label"), [(lrjax.logistic(), "y"), (lrjax.softmax(3), "kind")])
def test_coefficients_of_a_bootstrap_use_its_table(model, label):
    fit = lrjax.bootstrap(Objective(model), DATA[["a", "b", "c"]], DATA[label], n_resamples=20)
    suffix = "[1]" if model.product_shape else ""
    expected = fit.table.loc[[name + suffix for name in "abc"], ["estimate", "ci_low", "ci_high"]]
    actual = read_estimates(plots.coefficients(fit), class_index=len(model.product_shape))
    assert actual.index.tolist() == ["a", "b", "c"]
    assert_allclose(actual, expected)


@pytest.mark.slow
def test_odds_ratios_reject_other_links_and_paths():
    for fit in fitted("logistic", link="probit"), lrjax.LogisticRegression(link="cloglog"):
        with pytest.raises(ValueError, match="only under the logit link"):
            plots.odds_ratios(fit)
    with pytest.raises(TypeError, match="each strength"):
        plots.odds_ratios(lrjax.Path(np.ones(1), [], pd.DataFrame()))


def test_coefficients_match_intervals_by_label():
    coef = pd.Series({"a": 1.0, "b": 5.0})
    ax = plots.coefficients(coef, intervals=(coef[::-1] - 1, coef[::-1] + 1))
    assert_allclose(read_estimates(ax), [[1, 0, 2], [5, 4, 6]])
    with pytest.raises(ValueError, match="different labels"):
        plots.coefficients(coef, intervals=(coef.rename({"a": "z"}), coef))
    estimator = SimpleNamespace(fit=None, coef_=coef.to_numpy(), feature_names_in_=["a", "b"])
    with pytest.raises(ValueError, match="index of intervals"):
        plots.coefficients(estimator, intervals=(coef[::-1] - 1, coef[::-1] + 1))
