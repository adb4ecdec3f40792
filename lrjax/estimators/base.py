"""What the estimators share: reading a user's data, fitting one objective, and predicting."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import cloudpickle
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.callback import CallbackSupportMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import validate_data

from lrjax import checks
from lrjax.alignment import check_row_alignment
from lrjax.arrays import Array, to_host
from lrjax.batches import is_mapped
from lrjax.custom_link import checked_link
from lrjax.dataset import Dataset
from lrjax.estimators.arguments import (
    check_ignored_arguments,
    check_removed_arguments,
    require_restored,
)
from lrjax.estimators.labels import as_sample_weight, distinct_labels, require_discrete, row_weights
from lrjax.estimators.sample import Sample, as_features
from lrjax.estimators.warning import warn_user
from lrjax.links import link_for
from lrjax.models import Model, Params, for_classes
from lrjax.objective import Objective
from lrjax.penalties import L2, ElasticNet, Penalty
from lrjax.result import ConvergenceWarning, Result, Status
from lrjax.scale.intake import streamed_if_large
from lrjax.solvers.solve import solve_dataset
from lrjax.training.train import train

_CLOSURES = "link", "loss", "optimizer", "_stream"
# A fit holds several arrays of rows x classes. More distinct labels than this are usually a
# continuous target or an identifier.
_MAX_CLASSES = 10_000


def on_mean_loss(alpha: float, l1_ratio: float, total_weight: float) -> Penalty:
    """scikit-learn penalises the sum of the losses, and an `Objective` their mean."""
    strength = alpha / (total_weight or 1)  # `Dataset` refuses a total of zero, in its own words
    return L2(strength) if l1_ratio == 0 or alpha == 0 else ElasticNet(strength, l1_ratio)


@dataclass(eq=False, repr=False, kw_only=True)
class LinearClassifier(CallbackSupportMixin, ClassifierMixin, BaseEstimator):
    """The fields are the estimators' common arguments: see `LogisticRegression`."""

    l1_ratio: float = 0.0
    class_weight: Any = None
    fit_intercept: bool = True
    tol: float = 1e-8
    max_iter: int = 1000
    warm_start: bool = False
    random_state: Any = None
    verbose: int = 0
    link: Any = "logit"
    loss: Any = None
    labels: Any = None
    loss_params: dict[str, Any] | None = None
    learn: Sequence[str] = ()
    optimizer: Any = None
    batch_size: int | None = None
    epochs: int = 100
    device: str | None = None
    solver: str = "auto"
    dual: bool = False
    intercept_scaling: float = 1.0
    n_jobs: int | None = None

    def __new__(cls, *_: Any, **arguments: Any) -> Self:
        check_removed_arguments(arguments)
        return super().__new__(cls)

    @property
    def model_(self) -> Model:
        """The functional model, whose `predict_proba(params_, X)` is the estimator's."""
        return self._model_for(len(self._levels))

    @property
    def params_(self) -> Params:
        """`coef_` and `intercept_`, as the functional model takes them."""
        model, coef, intercept = self.model_, self._get_dense_coef(), np.asarray(self.intercept_)
        coef, intercept = (
            coef.T.reshape(-1, *model.product_shape),
            intercept.reshape(model.score_shape),
        )
        return Params(coef, intercept, vars(self).get("learnt_"))

    def decision_function(self, X: Any) -> Array:
        """`X @ coef_.T + intercept_`, shape (n, K), or (n,) for two classes.

        A positive value means `classes_[1]`, so under cloglog it is taken from that link's median.
        """
        scores = self.model_.scores(self.params_, self._known_columns(X))
        return scores if self.link == "logit" else scores - link_for(checked_link(self.link)).median

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row, shape (n,)."""
        numbers = self.model_.predict(self.params_, self._known_columns(X))
        return self._levels[np.asarray(numbers)]

    def predict_proba(self, X: Any) -> Array:
        """Probabilities, shape (n, K), with a column for each of `classes_`."""
        return self._by_class(self.model_.predict_proba(self.params_, self._known_columns(X)))

    def predict_log_proba(self, X: Any) -> Array:
        """Their logarithms, which stay finite where a probability rounds to zero."""
        return self._by_class(self.model_.predict_log_proba(self.params_, self._known_columns(X)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on these rows."""
        check_row_alignment(X=X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight=sample_weight)

    def sparsify(self) -> Self:
        """Store `coef_` as a SciPy CSR array, which is smaller if most of it is zero."""
        self.coef_ = sparse.csr_array(self._fitted("coef_"))
        return self

    def densify(self) -> Self:
        """Store `coef_` as a NumPy array again."""
        self.coef_ = self._get_dense_coef()
        return self

    def _get_dense_coef(self) -> np.ndarray:
        coef = self._fitted("coef_")
        return coef.toarray() if checks.is_sparse(coef) else np.asarray(coef)

    # How labels and the model's classes correspond. Ordinal regression changes these.

    def _model_for(self, n_classes: int) -> Model:
        return for_classes(n_classes, self.link, are_ordered=False)

    def _encode(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        levels, numbers = distinct_labels(y)
        require_discrete(levels, "For proportions, use lrjax.solve.")
        return levels, numbers

    @property
    def _levels(self) -> np.ndarray:
        return np.asarray(self._fitted("classes_"))

    def _set_levels(self, levels: np.ndarray) -> None:
        self.classes_ = levels

    def _by_class(self, by_level: Array) -> Array:
        return by_level

    # Fitting.

    def _sample(
        self, X: Any, levels: np.ndarray, y: np.ndarray, sample_weight: Any, row_data: Any = None
    ) -> Sample:
        require_restored(vars(self))
        check_ignored_arguments(self)
        if len(levels) > _MAX_CLASSES:
            raise ValueError(
                f"y has {len(levels):,} distinct labels, past the limit of {_MAX_CLASSES:,} "
                "classes. If it is a quantity, bin it first."
            )
        X = as_features(X)
        if len(y) != X.shape[0]:
            raise ValueError(f"X has {X.shape[0]} rows, but y has {len(y)}.")
        sample_weight = as_sample_weight(sample_weight, len(y))
        weights = row_weights(sample_weight, self.class_weight, levels, y)
        return Sample(X, levels, y, sample_weight, weights, row_data)

    def _dataset(self, sample: Sample, penalty: Penalty) -> Dataset:
        objective = Objective(
            self._model_for(len(sample.levels)),
            self.loss,
            penalty,
            fit_intercept=bool(self.fit_intercept),
            labels=self.labels,
            loss_params=self.loss_params,
            learn=self.learn,
        )
        if not isinstance(self.device, str | None):  # a device cannot be cloned or saved
            raise TypeError(f'device must be "cpu", "gpu" or None, not {self.device!r}.')
        arrays = sample.X, sample.y, sample.weights, None, sample.row_data
        data = Dataset.of(objective, *arrays, device=self.device)
        return replace(data, classes=sample.levels.tolist())

    @property
    def _trains(self) -> bool:
        return self.optimizer is not None or self.batch_size is not None

    @property
    def _runs_solver(self) -> bool:
        """Whether the solver takes any step."""
        return not self._trains and checks.as_count(self.max_iter, "max_iter", minimum=0) > 0

    def _minimise(self, data: Dataset, init: Params | None) -> Result:
        if self._runs_solver:
            return solve_dataset(streamed_if_large(data), init, self.tol, self.max_iter)
        data.class_shares()
        if not self._trains:
            return _evaluate_start(data, init)
        if not is_mapped(data.X):  # which its first pass checks
            data.require_finite()
        return train(
            data.objective,
            data.X,
            data.rows.label,
            self.optimizer,
            sample_weight=data.rows.weight,
            row_data=data.rows.extra,
            batch_size=self.batch_size,
            epochs=self.epochs,
            seed=self._seed(),
            init=init,
            progress=bool(self.verbose),
            device=self.device,
        )

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return checks.as_count(self.random_state, "random_state", minimum=0)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _fit_one(self, X: Any, sample: Sample, penalty: Penalty) -> Result:
        """Fit all rows, and only then replace what was fitted before."""
        result = self._minimise(self._dataset(sample, penalty), self._warm_params(sample))
        self._adopt(X, sample.levels, result.params)
        self.result_ = result
        if self.verbose:
            print(f"[{type(self).__name__}] {result}")
        return result

    def _warm_params(self, sample: Sample) -> Params | None:
        """The last fit, if it is of the same columns and classes and did not run away."""
        if not (self.warm_start and hasattr(self, "coef_")):
            return None
        is_alike = (
            np.shape(self.coef_)[1] == sample.X.shape[1]
            and self._levels.tolist() == sample.levels.tolist()
            and vars(self).get("_columns") == checks.column_names(sample.X)
        )
        failures = Status.SEPARATED, Status.DIVERGED, Status.STALLED
        has_failed = hasattr(self, "result_") and self.result_.status in failures
        return self.params_ if is_alike and not has_failed else None

    def _adopt(self, X: Any, levels: np.ndarray, params: Params) -> None:
        validate_data(self, X, skip_check_array=True)
        self._columns = checks.column_names(X)
        self._set_levels(levels)
        self._set_params(params)

    def _set_params(self, params: Params) -> None:
        params = to_host(params)
        self.coef_, self.intercept_ = np.atleast_2d(params.coef.T), np.atleast_1d(params.intercept)
        self.learnt_ = params.extra

    def _fitted(self, name: str) -> Any:
        if name not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return vars(self)[name]

    def _learnt(self) -> dict[str, Any]:
        """What `lrjax.save` keeps beside the arguments."""
        coef = self._get_dense_coef()
        if not isinstance(self.link, str):
            raise TypeError("A saved model holds no code, and this one needs its link to predict.")
        learnt = {name: value for name, value in vars(self).items() if name.endswith("_")}
        return learnt | {"coef_": coef, "_columns": vars(self).get("_columns")}

    def _known_columns(self, X: Any) -> Any:
        """X, if it has the columns that were fitted, in their order."""
        names, fitted = checks.column_names(X), vars(self).get("_columns")
        features = as_features(X)
        if names != fitted or features.shape[1] != np.shape(self.coef_)[1]:
            validate_data(self, X, reset=False, skip_check_array=True)
            # scikit-learn compares names only if they are strings.
            if names and fitted and not any(isinstance(n, str) for n in (names[0], fitted[0])):
                raise ValueError(
                    f"X must have the columns {checks.quoted(fitted)}, in the same order as in fit."
                )
        return features

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        # An optax optimiser is made of local functions, which pickle alone refuses.
        state = dict(super().__getstate__())
        closures = {name: state.pop(name) for name in _CLOSURES if state.get(name) is not None}
        return state | {"_closures": cloudpickle.dumps(closures)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        closures = pickle.loads(state.pop("_closures"))
        super().__setstate__(state | closures)


def _evaluate_start(data: Dataset, init: Params | None) -> Result:
    """The result of `max_iter=0`: the parameters `init`, or else untrained ones."""
    objective, model, rows = data.objective, data.objective.model, data.rows
    data.require_finite()
    if init is None:
        coef = np.zeros((data.X.shape[1], *model.product_shape))
        init = Params(coef, model.untrained_intercept(), objective.learnt)
    init = replace(init, intercept=init.intercept * objective.fit_intercept)
    value = objective(init, data.X, rows.label, rows.weight, row_data=rows.extra)
    warn_user("With max_iter=0 the parameters are the starting point.", ConvergenceWarning)
    return data.deliver(Result(init, value, False, Status.MAX_ITER, 0, np.nan, "none", np.inf))
