"""Formulas against formulaic's own matrices, statsmodels, and features computed by hand."""

import decimal
import pickle
import time

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline
from scipy.special import expit

import lrjax
from lrjax import regress

ROW_COUNT = 600


def make_frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=ROW_COUNT),
            "z": rng.normal(size=ROW_COUNT),
            "age": rng.integers(20, 80, ROW_COUNT),
            "pop": rng.integers(1, 4_000_000, ROW_COUNT),
            "k": rng.integers(1, 4, ROW_COUNT),
            "town": rng.choice(["u", "v", "w"], ROW_COUNT),
            "flag": rng.random(ROW_COUNT) < 0.4,
        }
    )
    scores = 1.5 * frame.x.shift(fill_value=0) + 2 * (frame["pop"] / 4e6) ** 3 - 0.5
    return frame.assign(y=1 * (rng.random(ROW_COUNT) < expit(scores)))


FRAME = make_frame()
INCOMPLETE = FRAME.assign(
    x=FRAME.x.mask(FRAME.index % 7 == 3),
    z=FRAME.z.mask(FRAME.index % 11 == 5),
    k=FRAME.k.astype("Int8").mask(FRAME.index % 13 == 1),
    town=FRAME.town.mask(FRAME.index % 17 == 2),
    flag=FRAME.flag.astype("boolean").mask(FRAME.index % 19 == 4),
    y=FRAME.y.mask(FRAME.index % 10 < 3),
)


def fit_statsmodels(y, matrix, offset=None):
    """The coefficients and standard errors on the complete rows, and the number of those."""
    y, matrix = np.asarray(y, float), np.asarray(matrix, float)
    is_complete = ~np.isnan(np.c_[y, matrix]).any(axis=1)
    scale = abs(matrix[is_complete]).max(axis=0)
    offset = None if offset is None else np.asarray(offset)[is_complete]
    fit = sm.Logit(y[is_complete], matrix[is_complete] / scale, offset=offset).fit(
        method="newton", tol=1e-12, disp=0
    )
    return np.c_[fit.params / scale, fit.bse / scale], is_complete.sum()


def assert_fit_has_features(fit, y, *features, offset=None):
    columns = [pd.Series(feature).astype(float).to_numpy() for feature in features]
    expected, row_count = fit_statsmodels(y, np.column_stack([np.ones(len(y)), *columns]), offset)
    assert (fit.n_obs, fit.n_dropped) == (row_count, len(y) - row_count)
    assert_allclose(fit.table[["coef", "se"]], expected, rtol=1e-6)


@pytest.mark.parametrize(
    "terms",
    [
        "lag(x)",
        "lag(x, 2) * town",
        "I(x.diff()) + I(z.shift(-1))",
        "I(x.rolling(3).mean())",
        "I(age.cumsum())",
        "I(x - x.mean())",
        "I(x.fillna(0)) + I(x.isna())",
        "I(np.where(x.isna(), z, x))",
        "I(x.groupby(town).shift())",
        "scale(age) + center(pop)",
        "bs(x, df=5) + poly(z, 2)",
        "cr(age, df=3, constraints='center')",
        "poly(lag(x), 2)",
        "C(k, contr.sum) + 2:x",
        "town:x - 1",
    ],
)
def test_regress_drops_rows_after_evaluation(terms):
    y, matrix = formulaic.model_matrix(f"y ~ {terms}", INCOMPLETE)
    fit = regress(f"y ~ {terms}", INCOMPLETE)
    expected, row_count = fit_statsmodels(y["y"], matrix)
    assert fit.table.index.tolist() == list(matrix)
    assert (fit.n_obs, fit.n_dropped) == (row_count, ROW_COUNT - row_count)
    assert_allclose(fit.table[["coef", "se"]], expected, rtol=1e-6)


@pytest.mark.parametrize("option", ["weights", "cluster"])
def test_regress_lag_reads_rows_that_options_drop(option):
    values = np.where(FRAME.index % 3 == 0, 0 if option == "weights" else np.nan, 1)
    frame = FRAME.assign(option=values * (FRAME.index if option == "cluster" else 1))
    expected, _ = fit_statsmodels(FRAME.y.where(values == 1), sm.add_constant(FRAME.x.shift()))
    actual = regress("y ~ lag(x)", frame, **{option: "option"}).table["coef"]
    assert_allclose(actual, expected[:, 0], rtol=1e-6)


def is_positive(values):
    return values > 0


def impute_median(values):
    return values.fillna(values.median())


def get_previous(values):
    return values.shift()


def compare_greater(values, bound=0):
    return (values > bound).astype(float).mask(values.isna())


X, Z, K = INCOMPLETE.x, INCOMPLETE.z, INCOMPLETE.k.astype(float)
FLAG = INCOMPLETE.flag.astype(float)


@pytest.mark.parametrize(
    ("term", "feature"),
    [
        ("I(x > 0)", compare_greater(X)),
        ("is_positive(x)", compare_greater(X)),
        ("np.where(x > 0, 1, 0)", compare_greater(X)),
        ("np.digitize(x, [0])", compare_greater(X)),
        ("I(x.apply(lambda value: 1 if value > 0 else 0))", compare_greater(X)),
        ("I([value > 0 for value in x])", compare_greater(X)),
        ("I(lag(x) > 0)", compare_greater(X.shift())),
        ("lag(x > 0)", compare_greater(X).shift()),
        ("I(np.log(x) > 0)", compare_greater(X.where(X > 0), 1)),
        ("I(k > 1)", compare_greater(K, 1)),
        ("np.where(k > 1, 1, 0)", compare_greater(K, 1)),
        ("I(town == 'v')", (FRAME.town == "v").mask(INCOMPLETE.town.isna())),
        ("I(town.str.upper() == 'V')", (FRAME.town == "v").mask(INCOMPLETE.town.isna())),
        ("I(~flag)", 1 - FLAG),
        ("np.where(flag, 2, 0)", 2 * FLAG),
        ("I(x.isna() | (x > 0))", compare_greater(X).fillna(1)),
        ("I((x > 0) + (z > 0))", compare_greater(X) + compare_greater(Z)),
        ("impute_median(x)", X.fillna(X.median())),
        ("get_previous(x)", X.shift()),
        ("scale(x)", (X - X.mean()) / X.std()),
        ("center(k)", K - K.mean()),
        ("standardize(x)", (X - X.mean()) / X.std(ddof=0)),
        ("I(scale(x) > 0)", compare_greater(X, X.mean())),
        ("bs(x, knots=[0], degree=0)", compare_greater(X)),
        ("I(age - x.mean())", FRAME.age - X.mean()),
        ("I(x.sort_values())", X),
        ("exp10(z / 4)", 10 ** (Z / 4)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_regress_propagates_missing_values_as_r_does(term, feature):
    assert_fit_has_features(regress(f"y ~ {term}", INCOMPLETE), INCOMPLETE.y, feature)


def test_regress_evaluates_on_the_original_index():
    panel = FRAME.set_index([FRAME.index % 20, FRAME.index // 20])
    fit = regress("y ~ I(x.groupby(level=0).shift())", panel)
    assert_fit_has_features(fit, FRAME.y, FRAME.x.shift(20))


@pytest.mark.parametrize("term", ["town", "C(town)", "C(code)"])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_regress_ignores_levels_of_dropped_rows(term, dtype):
    frame = INCOMPLETE.assign(town=FRAME.town.mask(INCOMPLETE.y.isna(), "a").astype(dtype))
    frame = frame.assign(code=frame.town.map({"a": 0, "u": 1, "v": 2, "w": 3}))
    fit = regress(f"y ~ {term}", frame)
    assert_fit_has_features(fit, frame.y, FRAME.town == "v", FRAME.town == "w")


def compute_log_cube(values):
    return np.log(values**3)


def count_digits(values):
    return values.astype(str).str.len()


POPULATION = FRAME["pop"].astype(float)


@pytest.mark.parametrize(
    ("term", "feature"),
    [
        ("I(pop**3)", POPULATION**3),
        ("I(pop * pop * pop)", POPULATION**3),
        ("np.power(pop, 3)", POPULATION**3),
        ("pop:I(pop**2)", POPULATION**3),
        ("I(pop**3 > 1e19)", POPULATION**3 > 1e19),
        ("compute_log_cube(pop)", 3 * np.log(POPULATION)),
        ("I(age**-1)", 1 / FRAME.age),
        ("I(pop & 1)", POPULATION % 2),
        ("I((pop + 2**60) % 2)", POPULATION % 2),
        ("count_digits(pop)", np.floor(np.log10(POPULATION)) + 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_regress_integer_arithmetic_is_exact(term, feature):
    fit = regress(f"y ~ {term}", FRAME)
    assert_fit_has_features(fit, FRAME.y, feature)
    expected = expit(fit.params.intercept + fit.params.coef[0] * feature[:50])
    for dtype in np.int64, np.int32, np.uint64, np.float64, "Int64", object:
        new = FRAME[:50].astype({"pop": dtype})
        assert_allclose(fit.predict(new)["probability"], expected, rtol=1e-7)


def test_regress_keeps_large_unsigned_integers_and_integer_level_names():
    frame = INCOMPLETE.assign(large=FRAME["pop"].astype(np.uint64) * np.uint64(2**42))
    assert_fit_has_features(regress("y ~ large", frame), frame.y, POPULATION * 2**42)
    names = regress("y ~ C(k) + C(age // 40)", frame).table.index.tolist()
    assert names == ["Intercept", "C(k)[T.2]", "C(k)[T.3]", "C(age // 40)[T.1]"]


def test_predict_uses_the_fitted_dtypes():
    frame = FRAME.assign(
        mixed=FRAME.k.astype(object).replace({3: "many"}),
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(FRAME.age, "D"),
    )
    fit = regress("y ~ I(~flag) + mixed + I(day.dt.day) + I(age / 2)", frame)
    rows = frame[frame.k == 2][:5]
    new = rows.astype({"flag": int, "mixed": int, "day": str, "age": float})
    assert_allclose(fit.predict(new), fit.predict(frame).loc[rows.index])
    low, middle, high = (fit.predict(rows.assign(age=age)).probability for age in (30, 30.5, 31))
    assert ((middle - low) * (high - middle) > 0).all()
    assert fit.predict(rows.assign(age=None)).isna().all(axis=None)
    with pytest.raises(ValueError, match="'flag' has 2"):
        fit.predict(rows.assign(flag=2))
    with pytest.raises(ValueError, match="'town' has 'q'"):
        regress("y ~ town", frame.astype({"town": "category"})).predict({"town": "q"})
    with pytest.raises(ValueError, match="9"):
        regress("y ~ C(k)", frame).predict({"k": 9})


def test_predict_ignores_unseen_levels_in_incomplete_rows():
    frame = FRAME.assign(x=X, town=FRAME.town.mask(X.isna(), "unseen"))
    actual = regress("y ~ x + town", frame).predict(frame)["probability"]
    assert actual.isna().tolist() == X.isna().tolist()


def test_regress_prefers_the_callers_names():
    def log(values):
        return np.log(values + 100)

    def abs(values):
        return values**2

    exp = 3  # noqa: F841
    fit = regress("y ~ log(age) + abs(x) + I(z**exp)", FRAME)
    assert_fit_has_features(fit, FRAME.y, log(FRAME.age), abs(FRAME.x), FRAME.z**3)


def test_regress_skips_non_functions_in_a_call():
    C, log = 1.0, "fit.log"  # noqa: F841
    frame = FRAME.assign(I=FRAME.z, offset=FRAME.x)
    fit = regress("y ~ C(k) + log(age) + I(I > C) + offset(offset)", frame)
    features = FRAME.k == 2, FRAME.k == 3, np.log(FRAME.age), FRAME.z > 1
    assert_fit_has_features(fit, FRAME.y, *features, offset=FRAME.x)


@pytest.mark.parametrize(
    "names",
    [
        [0, 1, 2],
        ["0", "1", "2"],
        ["a", "b", "a:b"],
        ["a b", "a_b", "a.b"],
        ["class", "offset(a)", "np.log(a)"],
        ["a`b", "it's", "."],
        ["Intercept", "", "~"],
    ],
    ids=str,
)
def test_regress_dot_includes_every_column(names):
    frame = FRAME[["x", "z", "age"]].set_axis(names, axis=1).assign(y=FRAME.y)
    fit = regress("y ~ .", frame)
    assert_fit_has_features(fit, FRAME.y, FRAME.x, FRAME.z, FRAME.age)
    assert [name.strip("`") for name in fit.table.index[1:]] == list(map(str, names))
    assert fit.table.index.is_unique
    reference = regress("y ~ x + z + age", FRAME)
    assert_allclose(fit.predict(frame.iloc[:, ::-1]), reference.predict(FRAME))
    assert_allclose(fit.marginal_effects(), reference.marginal_effects())


def test_regress_quoted_names_are_columns():
    frame = FRAME[["x", "z", "age", "y"]].set_axis(["1", "class", "mother.age", "0"], axis=1)
    for formula in (
        "`0` ~ `1` + I(`class`) + np.log(mother.age)",
        "Q('0') ~ . - `class` - mother.age + Q('class') + np.log(`mother.age`)",
        "I(center(`0`) > 0) ~ . - `class` - `mother.age` + {`class`} + log(mother.age.abs())",
    ):
        fit = regress(formula, frame)
        assert_fit_has_features(fit, FRAME.y, FRAME.x, FRAME.z, np.log(FRAME.age))
    assert regress("`0` ~ I(`class` + 1)", frame).table.index[1] == "I(`class` + 1)"


@pytest.mark.parametrize("name", ["class", "a`b", "z` + 5 * `z", "1", "log exposure"])
def test_regress_offset_is_a_column_name(name):
    frame = FRAME.assign(**{name: FRAME.x})
    fit = regress("y ~ z", frame, offset=name)
    assert_fit_has_features(fit, FRAME.y, FRAME.z, offset=FRAME.x)
    expected = expit(fit.params.intercept + fit.params.coef[0] * FRAME.z + FRAME.x)
    assert_allclose(fit.predict(frame)["probability"], expected)


def test_regress_adds_repeated_offsets():
    fit = regress("y ~ z + offset(x)", FRAME, offset="x")
    assert_fit_has_features(fit, FRAME.y, FRAME.z, offset=2 * FRAME.x)


@pytest.mark.parametrize("name", ["age", "x"])
def test_marginal_effects_of_a_spline_are_its_mean_derivative(name):
    fit, values = regress(f"y ~ bs({name}, df=4)", FRAME), FRAME[name]
    knots = np.r_[[values.min()] * 4, values.median(), [values.max()] * 4]
    spline = BSpline(knots, np.r_[0, fit.params.coef], 3)
    proba = expit(fit.params.intercept + spline(values))
    expected = (proba * (1 - proba) * spline.derivative()(values)).mean()
    assert fit.marginal_effects().loc[name, "effect"] == pytest.approx(expected, rel=1e-6)


def test_marginal_effects_include_an_offset_of_the_same_variable():
    effects = [regress(f, FRAME).marginal_effects() for f in ("y ~ x + offset(x)", "y ~ x")]
    assert_allclose(*effects, rtol=1e-6)


def test_summary_of_transforms_survives_pickling():
    fit = regress("y ~ np.log(age) + scale(x) + C(k)", INCOMPLETE)
    actual = pickle.loads(pickle.dumps(fit)).predict(INCOMPLETE)
    assert_allclose(actual, fit.predict(INCOMPLETE))
    assert actual["probability"].isna().tolist() == (X.isna() | K.isna()).tolist()


@pytest.mark.parametrize(
    "term", ["lag(x)", "I(age.cumsum())", "impute_median(x)", "I(x.ffill())", "offset(z - z.max())"]
)
def test_predict_rejects_terms_that_depend_on_other_rows(term):
    with pytest.raises(ValueError, match="depends on all rows"):
        regress(f"y ~ {term}", INCOMPLETE).predict(FRAME)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ . - agee", "no column 'agee'. Did you mean 'age'"),
        ("y ~ np.log(`a b`)", "no column 'a b'"),
        ("y ~ np.log(x.1)", "backticks"),
        ("y ~ x | z", "response ~ term"),
        ("y ~ 0 + offset(x)", "no coefficient"),
        ("y ~ lag(z, 50) + I(1 / (x - x[70]))", "infinite value .* first in row 70"),
        ("~ x", "response ~ term"),
        ("y ~ I(x.dropna()[:5])", "a value for each of the 600 rows"),
        ("y ~ I(x.set_axis(range(1, 601)))", "another index"),
        ("y ~ np.log(town)", r"np.log\(town\) raised TypeError"),
        ("y ~ x:offset(z)", "interaction"),
        ("C(y, levels=[1, 0]) ~ x", "levels="),
    ],
)
def test_regress_rejects_invalid_formulas(formula, message):
    with pytest.raises(ValueError, match=message):
        regress(formula, FRAME)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ C(k)", {}),
        ("y ~ C(category)", {}),
        ("y ~ C(k % 3, levels=range(50_000))", {}),
        ("y ~ hashed(u, 2**18)", {}),
        ("y ~ category", {}),
        ("y ~ text", {}),
        ("y ~ u * v", {}),
        ("y ~ u:v", {}),
        ("y ~ C(k % 1000):C(k // 150)", {}),
        ("v ~ u", {}),
        ("k ~ y", {"model": "ordinal"}),
        ("category ~ y", {}),
    ],
    ids=str,
)
def test_regress_rejects_too_many_levels_quickly(formula, options):
    row_indices = np.arange(150_000)
    frame = pd.DataFrame({"y": row_indices % 2, "k": row_indices % 50_000})
    frame = frame.assign(
        category=frame.k.astype("category"),
        text=frame.k.astype(str),
        u=(frame.k % 1000).astype(str),
        v=(frame.k // 50).astype(str),
    )
    start = time.process_time()
    with pytest.raises(ValueError, match=r"limit of [25],000"):
        regress(formula, frame, **options)
    assert time.process_time() - start < 3


@pytest.mark.parametrize(
    ("formula", "column_count"), [("y ~ .", 200_000), ("y ~ (.)**3", 500), ("y ~ (.) * (.)", 3000)]
)
def test_regress_rejects_too_many_terms_quickly(formula, column_count):
    frame = pd.DataFrame(np.zeros((4, column_count))).assign(y=[0, 1, 0, 1])
    start = time.process_time()
    with pytest.raises(ValueError, match="limit of 5,000"):
        regress(formula, frame)
    assert time.process_time() - start < 3


NUMERIC_TERMS = [
    *("{}", "I({}**3)", "np.log({} + 9)", "lag({})", "I({}.diff())", "I({}.fillna(1))"),
    *("poly({}, 2)", "bs({}, df=4)", "I({} - {}.mean())"),
]
CATEGORICAL_TERMS = ["C({})", "C({}, contr.sum)", "C({}, contr.helmert)"]
DTYPES = {
    "x": [np.float64, np.float32, "Float64", "double[pyarrow]", object, decimal.Decimal],
    "age": [np.int8, np.uint8, np.int64, "Int16", "int32[pyarrow]", object],
    "pop": [np.int32, np.int64, np.uint64, "Int64", np.float64],
    "k": [np.int8, "UInt8", "category", object],
    "town": [object, "str", "string", "category", "large_string[pyarrow]"],
    "flag": [bool, "boolean", object],
    "y": [np.int64, np.float32, "Int8", bool, "boolean"],
}


def draw_frames(rng):
    """A frame in random dtypes with random missing values, and the same values in plain dtypes."""
    frame, reference = {}, {}
    for name, dtypes in DTYPES.items():
        values, dtype = FRAME[name], dtypes[rng.integers(len(dtypes))]
        values = (values * 64).round() / 64 if name == "x" else values  # exact in every dtype
        is_missing = rng.random(ROW_COUNT) < rng.choice([0, 0.08])
        if dtype is decimal.Decimal:
            frame[name] = values.map(decimal.Decimal).mask(is_missing)
        else:
            frame[name] = values.astype(dtype).mask(is_missing)
        reference[name] = values.astype(object if name == "town" else float).mask(is_missing)
    index = rng.integers(0, 400, ROW_COUNT)
    return pd.DataFrame(frame).set_axis(index), pd.DataFrame(reference)


def draw_formula(rng):
    factors = [rng.choice(NUMERIC_TERMS).replace("{}", name) for name in ("x", "age", "pop")]
    factors += [rng.choice(CATEGORICAL_TERMS).format("k"), rng.choice(["town", "C(town)"]), "flag"]
    first, *others = rng.permutation(factors)[: rng.integers(1, 5)]
    operators = rng.permutation([" + ", " + ", rng.choice([" * ", ":", " / "])])
    terms = "".join(map(str.__add__, operators, others))
    return f"y ~ {first}{terms}{rng.choice(['', '', ' - 1'])}"


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 7)) for seed in range(200)]
)
def test_regress_matches_formulaic_and_statsmodels(seed):
    rng = np.random.default_rng(seed)
    (frame, reference), formula = draw_frames(rng), draw_formula(rng)
    y, matrix = formulaic.model_matrix(formula, reference)
    expected, row_count = fit_statsmodels(y["y"], matrix)
    convert = [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas][seed % 3]
    fit = regress(formula, convert(frame if seed % 3 == 0 else frame.reset_index(drop=True)))
    assert (fit.n_obs, fit.n_dropped) == (row_count, ROW_COUNT - row_count), formula
    assert_allclose(fit.table[["coef", "se"]], expected, rtol=1e-5, atol=1e-14, err_msg=formula)
    assert_allclose(fit.table["z"], expected[:, 0] / expected[:, 1], atol=1e-5, err_msg=formula)
    if not any(name in formula for name in ("lag", "diff", "mean")):
        actual = fit.predict(frame)["probability"].to_numpy()[matrix.index]
        assert_allclose(actual, expit(matrix.to_numpy(float) @ expected[:, 0]), rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"covariance": "robust"}, {"cluster": "age"}], ids=str)
def test_regress_count_weights_print_as_expanded_rows(options):
    frame = INCOMPLETE.assign(n=np.random.default_rng(0).integers(0, 5, ROW_COUNT))
    formula = "y ~ x * town + C(k) + offset(z)"
    weighted = regress(formula, frame, weights="n", **options)
    expanded = regress(formula, frame.loc[frame.index.repeat(frame.n)], **options)
    assert_allclose(weighted.table, expanded.table, rtol=1e-7)
    assert_allclose(weighted.marginal_effects(), expanded.marginal_effects(), rtol=1e-6)
    assert_allclose(weighted.predict(frame), expanded.predict(frame), rtol=1e-7)
    lines = str(weighted).splitlines()
    assert "read as counts" in lines.pop(2)
    assert lines == str(expanded).splitlines()
    sampled = regress(formula, frame, weights="n", sampling_weights=True)
    assert sampled.n_obs + sampled.n_dropped == np.count_nonzero(frame.n)
    assert "read as counts" not in str(sampled)


@pytest.mark.parametrize("option", ["firth", "sampling_weights"])
def test_summarize_rejects_non_boolean_flags(option):
    with pytest.raises(ValueError, match=f"{option} must be True or False"):
        lrjax.summarize(lrjax.Objective(lrjax.logistic()), FRAME[["x"]], FRAME.y, **{option: "no"})
