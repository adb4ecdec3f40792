"""The figures: that they draw the right numbers, and stay legible with many long names."""

from itertools import combinations
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from lrjax import Params, evaluate, plots
from tests.test_evaluate import draw

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
COEF = RNG.normal(size=(500, 26))
POINTS = RNG.normal(size=(52, 2))
SIDES = (POINTS.sum(axis=1) > 0).astype(int)
STRENGTHS = np.array([1, 0.1, 0.01])
SCORES = {"log_loss": [0.7, 0.4, 0.5], "log_loss_se": [0.1, 0.2, 0.1], "f1": [0, 0.8, 0.7]}
VALIDATED = SimpleNamespace(
    table=pd.DataFrame({"strength": STRENGTHS, **SCORES, "f1_se": 0.0, "n_nonzero": 1}),
    best_strength=0.1,
    one_se_strength=1.0,
)


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def awkward(n_names):
    """Long names that matplotlib would hide, or fail to parse."""
    return np.array([rf"_$\no$ {k} is a name that goes on and on and on" for k in range(n_names)])


def report_of(n_classes, **options):
    y, proba = draw(30 * n_classes, n_classes)
    return evaluate(awkward(n_classes)[y], proba, classes=awkward(n_classes), **options)


def path_of(coef, best_strength=None):
    return SimpleNamespace(strengths=STRENGTHS, params=Params(coef, 0), best_strength=best_strength)


def summed(X):
    return special.expit(np.sum(X, axis=1))


def nearest_of_26(X):
    return special.softmax(-5 * ((X[:, None] - POINTS[:26]) ** 2).sum(axis=2), axis=1)


def words(texts):
    return [text.get_text() for text in texts]


def line(ax, start):
    (found,) = (each for each in ax.lines if each.get_label().startswith(start))
    return found.get_xydata()


CROWDED = {
    "confusion": lambda **ax: plots.confusion(report_of(26), **ax),
    "roc": lambda **ax: plots.roc(report_of(26), **ax),
    "precision_recall": lambda **ax: plots.precision_recall(report_of(4), **ax),
    "calibration": lambda **ax: plots.calibration(report_of(2), label=awkward(1)[0], **ax),
    "coefficients": lambda **ax: plots.coefficients(COEF, awkward(500), classes=awkward(26), **ax),
    "odds_ratios": lambda **ax: plots.odds_ratios(
        COEF[:, :3], awkward(500), classes=awkward(3), **ax
    ),
    "path": lambda **ax: plots.regularization_path(path_of(COEF.T[:3]), awkward(500), **ax),
    "boundary": lambda **ax: plots.decision_boundary(
        nearest_of_26,
        POINTS,
        np.tile(awkward(26), 2),
        names=awkward(2),
        classes=awkward(26),
        new_points=[0, 0],
        resolution=60,
        **ax,
    ),
}


@pytest.mark.parametrize("name", CROWDED)
def test_crowded_figures_keep_their_words_whole_and_apart(name):
    settings = dict(plt.rcParams)
    ax = CROWDED[name]()
    ax.figure.draw_without_rendering()
    texts = [ax.xaxis.label, ax.yaxis.label]
    for axis in ax.xaxis, ax.yaxis:
        low, high = sorted(axis.get_view_interval())
        texts += [tick.label1 for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high]
    texts += ax.get_legend().get_texts() if ax.get_legend() else []
    assert all(words(texts))
    assert any(word.startswith(r"_$\no$") or r": _$\no$" in word for word in words(texts))
    boxes = [text.get_window_extent() for text in texts]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert min(text.get_fontsize() for text in [*texts, *ax.texts]) >= 7
    assert dict(plt.rcParams) == settings


@pytest.mark.parametrize(
    "plot", [*CROWDED.values(), plots.sigmoid, lambda ax: plots.cross_validation(VALIDATED, ax=ax)]
)
def test_given_axes_are_used_and_returned(plot):
    ax = Figure().subplots()
    assert plot(ax=ax) is ax
    assert ax.has_data()
    assert not plt.get_fignums()


def test_curves_enclose_their_scores_and_mark_the_threshold():
    y, proba = draw(200, 2, ties=True)
    report, flagged = evaluate(y, proba, threshold=0.4), proba[:, 1] >= 0.4
    recall = flagged[y == 1].mean()
    for plot, score, mark in [
        (plots.roc, metrics.roc_auc_score, (flagged[y == 0].mean(), recall)),
        (plots.precision_recall, metrics.average_precision_score, (recall, y[flagged].mean())),
    ]:
        ax = plot(report)
        assert metrics.auc(*line(ax, "Class 1").T) == pytest.approx(score(y, proba[:, 1]))
        assert_allclose(ax.lines[0].get_xydata(), [mark])


@pytest.mark.parametrize(
    ("plot", "score"), [(plots.roc, "roc_auc"), (plots.precision_recall, "average_precision")]
)
def test_the_mean_curve_skips_absent_classes_and_the_worst_are_named(plot, score):
    y, proba = draw(300, 9)
    report = evaluate(y[y > 0], proba[y > 0], classes=range(9))
    ax = plot(report)
    area = metrics.auc(*line(ax, "Mean of 8 classes").T)
    assert area == pytest.approx(report.metrics[score], abs=1e-3)
    assert len(line(ax, f"Worst: Class {report.by_class[score].idxmin()} ")) > 2
    assert "Other classes (5)" in words(ax.get_legend().get_texts())


@pytest.mark.parametrize("plot", [plots.roc, plots.precision_recall, plots.calibration])
def test_reports_share_axes_and_differ_in_more_than_colour(plot):
    ax = plot(report_of(3), label="_first")
    ax.plot([0, 1], [1, 1], label="Mine")
    plot(report_of(2), label="second", ax=ax)
    legend = ax.get_legend()
    first, second, *others = words(legend.get_texts())
    assert (first.split()[0], second.split()[0], others[-1]) == ("_first", "second", "Mine")
    assert len(others) == len(set(others))
    assert legend.legend_handles[0].get_linestyle() != legend.legend_handles[1].get_linestyle()


def test_calibration_has_frequency_against_probability():
    ax = plots.calibration(evaluate([0, 1, 1, 1], [0.15, 0.15, 0.75, 0.75], threshold=0.3))
    assert_allclose(line(ax, "Model"), [[0.15, 0.5], [0.75, 1]])
    assert "Threshold 0.3" in words(ax.get_legend().get_texts())


def test_confusion_has_actual_rows_and_keeps_the_classes_in_mistakes():
    report = evaluate([0, 1, 1, 1, 3, 3], np.eye(4)[[0, 3, 3, 1, 3, 3]])
    assert_allclose(plots.confusion(report).images[0].get_array()[2], 0)
    ax = plots.confusion(report, top=2)
    assert (words(ax.get_yticklabels()), words(ax.texts)) == (["1", "3"], ["1", "2", "0", "2"])
    assert_allclose(ax.images[0].get_array(), [[1 / 3, 2 / 3], [0, 1]])
    assert "2 of 4" in ax.get_xlabel()


def test_every_form_of_coefficients_draws_the_same():
    coef, names, classes = np.array([[1, 0, -1], [2, 3, -5], [0, 0, 0]]), list("abc"), list("uvw")
    fitted = SimpleNamespace(fit=None, coef_=coef.T, classes_=classes, feature_names_in_=names)
    for ax in (
        plots.coefficients(coef, names, classes=classes),
        plots.coefficients(Params(coef, 0), names, classes=classes),
        plots.coefficients(pd.DataFrame(coef, names, classes)),
        plots.coefficients(fitted, intervals=(coef.T - 1, coef.T + 1)),
    ):
        assert words(ax.get_yticklabels()) == ["b", "a", "c"]
        assert_allclose(line(ax, "v")[:, 0], [3, 0, 0])
    assert_allclose(np.array(ax.collections[1].get_segments())[0, :, 0], [2, 4])


def test_odds_ratios_match_intervals_by_name_and_survive_huge_values():
    table = pd.DataFrame({"coef": [0.1, -2], "low": [0, -3], "high": [0.5, -1]}, ["coef", "fit"])
    ax = plots.odds_ratios(table["coef"], intervals=table[["low", "high"]][::-1])
    assert_allclose(line(ax, "0"), [[np.exp(-2), 0], [np.exp(0.1), 1]])
    assert_allclose(
        np.array(ax.collections[0].get_segments())[..., 0], np.exp([[-3, -1], [0, 0.5]])
    )
    assert "cut off" in plots.odds_ratios([1e4, np.nan, 0]).get_xlabel()


def test_a_heat_map_holds_the_largest_and_marks_those_clear_of_zero():
    coef = COEF[:, :6]
    ax = plots.odds_ratios(coef, intervals=(coef - 1, coef + 1), top=4)
    shown = coef[np.argsort(-abs(coef).max(axis=1))[:4]]
    assert_allclose(ax.images[0].get_array(), np.exp(shown))
    assert_allclose(np.array(words(ax.texts), float), np.exp(shown[abs(shown) > 1]), rtol=0.05)
    assert "4 largest of 500" in ax.get_ylabel()


def test_a_softmax_path_draws_norms():
    coef = np.array([0, 1, 2])[:, None, None] * np.array([[0.1, 0, 0], [3, -4, 0]])
    ax = plots.regularization_path(path_of(coef, 0.1), ["small", "big"], top=1)
    assert_allclose(line(ax, "big"), [[1, 0], [0.1, 5], [0.01, 10]])
    assert words(ax.get_legend().get_texts()) == ["big", "Other features (1)", "Best: 0.1"]


def test_cross_validation_draws_the_deciding_score_or_the_one_asked_for():
    ax = plots.cross_validation(VALIDATED)
    assert_allclose(line(ax, "Mean").T, [STRENGTHS, SCORES["log_loss"]])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose([band.min(), band.max()], [0.2, 0.8])
    assert words(ax.get_legend().get_texts())[1:] == ["Best: 0.1", "One standard error: 1"]
    assert_allclose(line(plots.cross_validation(VALIDATED, score="f1"), "Mean")[:, 1], SCORES["f1"])


@pytest.mark.parametrize(
    ("link", "law"),
    [("logit", stats.logistic), ("probit", stats.norm), ("cloglog", stats.gumbel_l)],
)
def test_the_sigmoid_is_its_links_distribution_function(link, law):
    scores, proba = line(plots.sigmoid(link), link).T
    assert_allclose(proba, law.cdf(scores), atol=1e-6)


def test_the_boundary_of_a_polynomial_pipeline_lies_at_one_half():
    X = pd.DataFrame(POINTS * [1, 3], columns=["dose", "age"])
    y = np.where(POINTS[:, 0] ** 2 + POINTS[:, 1] > 1, "ill", "well")
    model = make_pipeline(PolynomialFeatures(2), LogisticRegression()).fit(X, y)
    ax = plots.decision_boundary(model, X, y, new_points=X[["age", "dose"]][:1])
    border = pd.DataFrame(ax.collections[1].get_paths()[0].vertices, columns=X.columns)
    assert_allclose(model.predict_proba(border), 0.5, atol=1e-3)
    assert words(ax.texts) == [f"p = {model.predict_proba(X[:1])[0, 1]:.2f}"]
    assert_allclose(np.sort(ax.lines[0].get_xdata()), np.sort(X["dose"][y == "ill"]))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("dose", "age")
    assert "dose^2" in words(plots.coefficients(model).get_yticklabels())


def test_each_region_is_tagged_with_its_class():
    ax = plots.decision_boundary(nearest_of_26, POINTS, np.arange(52) % 26, resolution=60)
    places = np.array([text.get_position() for text in ax.texts])
    assert len(places) > 15
    assert words(ax.texts) == nearest_of_26(places).argmax(axis=1).astype(str).tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plots.roc(evaluate([0, 0], [0.2, 0.7])), "all of one class"),
        (lambda: plots.confusion(np.eye(2)), "result of lrjax.evaluate"),
        (lambda: plots.regularization_path(VALIDATED), "result of lrjax.path"),
        (lambda: plots.cross_validation(VALIDATED, score="auc"), "has log_loss, f1"),
        (lambda: plots.coefficients([1, 2], ["a"]), "list of 2 names"),
        (lambda: plots.coefficients([]), "finite numbers"),
        (lambda: plots.coefficients(LogisticRegression()), "no coef_"),
        (lambda: plots.coefficients([1, 2, 3], intervals=np.ones((3, 2))), r"\(low, high\)"),
        (lambda: plots.decision_boundary(summed, COEF, SIDES), "Fit on two"),
        (lambda: plots.decision_boundary(summed, POINTS, SIDES[:9]), "y has 9"),
        (lambda: plots.decision_boundary(lambda X: X[:, 0] > 0, POINTS, SIDES), "like labels"),
        (lambda: plots.decision_boundary(COEF, POINTS, SIDES), "must have predict_proba"),
        (lambda: plots.sigmoid("tanh"), "link must be"),
        (lambda: plots.convergence(pd.DataFrame(), ax=Figure().subplots()), "two axes"),
    ],
)
def test_bad_input_is_explained_before_a_figure_is_made(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
    assert not plt.get_fignums()
