"""`LogisticRegression`."""

from dataclasses import dataclass

from lrjax.estimators.fixed_penalty import FixedPenaltyClassifier


@dataclass(eq=False, repr=False, kw_only=True)
class LogisticRegression(FixedPenaltyClassifier):
    """Logistic regression for two classes, and softmax regression for more.

    It minimises `sum_i w_i * loss_i + alpha * (l1_ratio * |coef|_1 + (1 - l1_ratio) / 2 *
    |coef|_2**2)`, as scikit-learn does, to a certified optimum. Columns need no scaling.

    Args:
        alpha: The penalty's factor. 0 is no penalty. With neither this nor `C`, it is 1.
        C: `1 / alpha`.
        l1_ratio: 0 is L2, 1 is L1, and between them is the elastic net.
        class_weight: `"balanced"`, or a dict from labels to weights. It multiplies `sample_weight`.
        fit_intercept: If false, the intercept is zero.
        tol: The relative gap to the optimum to certify.
        max_iter: The most steps for the solver to take. 0 returns the starting point.
        warm_start: Start from the last fit, if it had the same columns and classes.
        random_state: Decides the order of the rows under an optimiser. The solver has no chance.
        verbose: Print each fit's outcome, and show a progress bar under an optimiser.
        link: `"logit"`, or for two classes `"probit"` or `"cloglog"`.
        loss: A custom loss, as in `Objective`, with its `labels`, `loss_params` and `learn`.
        optimizer: An optax optimiser. With this or `batch_size`, `fit` goes through `train`.
        batch_size: Rows in each of the optimiser's steps. None is all.
        epochs: The optimiser's passes over the data.
        device: `"cpu"` or `"gpu"`. None is where X is, or JAX's default.
        solver, dual, intercept_scaling, n_jobs: Accepted for scikit-learn's scripts, and ignored.

    Attributes:
        classes_: The sorted labels, shape (K,). Of two, the later is the positive one.
        coef_: Shape (K, d), or (1, d) for two classes.
        intercept_: Shape (K,), or (1,) for two classes.
        n_iter_: The solver's steps, or the optimiser's epochs, shape (1,).
        feature_names_in_: The columns' names, if X was a frame and they are strings.
        learnt_: The values of the numbers that `learn` names, or None.
        result_: The `Result` of `fit`, with `converged`, and under an optimiser `history`.

    >>> import lrjax
    >>> X, y = [[-1, -2], [-2, -1], [-3, -2], [1, 3], [2, 1], [3, 2]], list("aaabbb")
    >>> model = lrjax.LogisticRegression(C=1).fit(X, y)
    >>> model.predict([[0, -1]]).tolist(), model.predict_proba([[0, -1]]).round(6)
    (['a'], array([[0.695677, 0.304323]]))
    """
