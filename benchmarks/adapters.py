"""One small adapter for each library: a workload and a tolerance in, an answer out.

Imports are local because an interpreter may hold only one of the libraries. Any conversion that
a library needs is inside its adapter, and so inside its time.
"""

import os
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from benchmarks.problem import l1_limit

_NO_LIMIT = 100_000  # iterations: only the tolerance should end a fit
_STEP_PER_ROW = 5e-4  # of SGD, so that an epoch goes as far at every batch size


class Answer(NamedTuple):
    """A path's has a first axis for the strengths. A bootstrap's is its fit on all rows."""

    coef: Any
    intercept: Any
    strength: float | None = None  # of the refit, where cross-validation chose it


def lrjax(workload, tol):
    import optax

    import lrjax

    if workload.ordinal:
        model = lrjax.ordinal(workload.n_classes)
    else:
        model = lrjax.logistic() if workload.n_classes == 2 else lrjax.softmax(workload.n_classes)
    penalty = (lrjax.L1 if workload.l1_ratio else lrjax.L2)(workload.strength)
    objective = lrjax.Objective(model, penalty=penalty)
    X, y = workload.X, workload.y
    strength = None
    match workload.task:
        case "cross-validation":
            search = lrjax.cross_validate(
                objective, X, y, strengths=workload.strengths, cv=workload.folds, tol=tol
            )
            fit, strength = search.best, search.best_strength
        case "path":
            fit = lrjax.path(objective, X, y, strengths=workload.strengths, tol=tol)
        case "bootstrap":
            n_resamples = workload.n_resamples
            fit = lrjax.bootstrap(objective, X, y, n_resamples=n_resamples, tol=tol).estimate
        case "epoch":
            optimizer = optax.sgd(_STEP_PER_ROW * workload.batch_size)
            fit = lrjax.train(objective, X, y, optimizer, batch_size=workload.batch_size, epochs=1)
        case _:
            fit = lrjax.solve(objective, X, y, tol=tol)
    params = fit.params
    return Answer(np.asarray(params.coef), np.asarray(params.intercept), strength)


def _by_columns(X):
    return X.tocsc() if sparse.issparse(X) else np.asfortranarray(X)


def _fitted(model, X, y):
    model.fit(X, y)
    # Copies, because a warm start may overwrite them.
    return Answer(np.squeeze(model.coef_.T).copy(), np.squeeze(model.intercept_).copy())


def _walk(model, workload, option, values):
    """A path on which each fit starts from the last."""
    X = _by_columns(workload.X)  # once, where coordinate descent would do it at each strength
    fits = [
        _fitted(model.set_params(warm_start=True, **{option: value}), X, workload.y)
        for value in values
    ]
    return Answer([fit.coef for fit in fits], [fit.intercept for fit in fits])


def scikit_learn(workload, tol, **options):
    from sklearn.linear_model import LogisticRegression

    alpha = workload.strength * len(workload.y)
    model = LogisticRegression(
        alpha=alpha,
        l1_ratio=workload.l1_ratio,
        tol=tol,
        max_iter=_NO_LIMIT,
        random_state=0,
        **options,
    )
    if workload.task != "path":
        return _fitted(model, workload.X, workload.y)
    return _walk(model, workload, "alpha", workload.strengths * len(workload.y))


def scikit_learn_loop(workload, _tol):
    from sklearn.linear_model import LogisticRegression

    X, y = workload.X, workload.y
    model = LogisticRegression(alpha=workload.strength * len(y), solver="newton-cholesky")
    for rows in np.random.default_rng(0).integers(0, len(y), (workload.n_resamples, len(y))):
        model.fit(X[rows], y[rows])
    return _fitted(model, X, y)


def scikit_learn_sgd(workload, _tol):
    """It has no batches, so every batch size races against single rows."""
    from sklearn.linear_model import SGDClassifier

    schedule = {"learning_rate": "constant", "eta0": _STEP_PER_ROW, "max_iter": 1, "tol": None}
    model = SGDClassifier(loss="log_loss", alpha=workload.strength, random_state=0, **schedule)
    return _fitted(model, workload.X, workload.y)


def scikit_learn_cv(workload, _tol, **options):
    from sklearn.linear_model import LogisticRegressionCV

    # These alphas give the folds the workload's strengths. The refit keeps alpha on more rows,
    # so its strength is a little lower, and it is judged at that strength.
    rows_in_training = len(workload.folds[0][0])
    model = LogisticRegressionCV(
        alphas=workload.strengths * rows_in_training,
        l1_ratios=(workload.l1_ratio,),
        cv=workload.folds,
        scoring="neg_log_loss",
        max_iter=_NO_LIMIT,
        **options,
    )
    model.fit(workload.X, workload.y)
    strength = np.ravel(model.alpha_)[0] / len(workload.y)
    return Answer(model.coef_[0], model.intercept_[0], strength)


def glum(workload, tol):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="binomial", alpha=workload.strength, l1_ratio=workload.l1_ratio, gradient_tol=tol
    )
    if workload.task != "path":
        return _fitted(model, workload.X, workload.y)
    model.set_params(alpha=list(workload.strengths), alpha_search=True).fit(workload.X, workload.y)
    return Answer(model.coef_path_, model.intercept_path_)


def cyanure(workload, tol):
    from cyanure.estimators import Classifier

    model = Classifier(
        loss="logistic" if workload.n_classes == 2 else "multiclass-logistic",
        penalty="l1" if workload.l1_ratio else "l2",
        lambda_1=workload.strength,
        tol=tol,
        max_iter=5000,
        verbose=False,
    )
    model.fit(workload.X, workload.y)
    return Answer(np.squeeze(model.coef_), np.squeeze(model.intercept_))


def skglm(workload, tol):
    from skglm import SparseLogisticRegression

    model = SparseLogisticRegression(alpha=workload.strength, tol=tol, max_iter=_NO_LIMIT)
    if workload.task != "path":
        return _fitted(model, workload.X, workload.y)
    return _walk(model, workload, "alpha", workload.strengths)


def adelie(workload, tol, path_steps, all_cores):
    import adelie

    X, y = workload.X, workload.y.astype(float)
    n_threads = os.cpu_count() if all_cores else 1
    path = workload.strengths if workload.task == "path" else np.array([workload.strength])
    if len(path) == 1 < path_steps:  # it screens columns by the previous strength's fit
        path = np.geomspace(l1_limit(X, y), workload.strength, path_steps + 1)[1:]
    as_matrix = adelie.matrix.sparse if sparse.issparse(X) else adelie.matrix.dense
    state = adelie.grpnet(
        as_matrix(_by_columns(X), n_threads=n_threads),
        adelie.glm.binomial(y),
        lmda_path=path,
        tol=tol,
        irls_tol=tol,
        early_exit=False,
        n_threads=n_threads,
        progress_bar=False,
    )
    if workload.task == "path":
        return Answer(state.betas.toarray(), state.intercepts)
    return Answer(state.betas[-1].toarray()[0], state.intercepts[-1])


def statsmodels(workload, _tol, method):
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    model = OrderedModel(workload.y, workload.X, distr="logit")
    # The Hessian is for standard errors, which no other contender computes.
    params = model.fit(method=method, maxiter=_NO_LIMIT, disp=False, skip_hessian=True).params
    return Answer(params[: workload.X.shape[1]], model.transform_threshold_params(params)[1:-1])
