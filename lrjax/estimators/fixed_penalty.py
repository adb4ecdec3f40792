"""Fitting at one given penalty, on all rows at once or on a stream of batches."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.callback import with_callbacks

from lrjax import checks
from lrjax.alignment import check_row_alignment
from lrjax.estimators.arguments import as_alphas, as_l1_ratios
from lrjax.estimators.base import LinearClassifier, on_mean_loss
from lrjax.estimators.labels import distinct_labels
from lrjax.estimators.metadata import notify_callbacks, route_metadata
from lrjax.estimators.sample import Sample
from lrjax.labels import places_in
from lrjax.penalties import Penalty
from lrjax.training.stream import Stream

if TYPE_CHECKING:
    from lrjax.inference.summary import Summary


@dataclass(eq=False, repr=False, kw_only=True)
class FixedPenaltyClassifier(LinearClassifier):
    """The methods of `LogisticRegression` and `OrdinalRegression`."""

    alpha: float | None = None
    C: float | None = None

    @with_callbacks
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, row_data: Any = None, **metadata: Any
    ) -> Self:
        """Fit X of shape (n, d) to n labels. A weight of 2 equals a repeated row.

        `metadata` goes to the callbacks that request it, under scikit-learn's metadata routing.
        """
        check_row_alignment(X=X, y=y, sample_weight=sample_weight, row_data=row_data)
        routed = route_metadata(self, "fit", sample_weight, metadata)
        sample = self._sample(X, *self._encode(y), sample_weight, row_data)
        with notify_callbacks(self, "fit", X, y, sample.weights, routed):
            result = self._fit_one(X, sample, self._penalty(sample.total_weight))
            self.n_iter_ = np.array([self.epochs if self._trains else result.n_iter])
            self.n_samples_seen_, self.weight_seen_ = len(sample.y), sample.total_weight
            self.__dict__.pop("_stream", None)
            self._check_fit(y, sample)
        return self

    def _check_fit(self, y: Any, sample: Sample) -> None:
        """Warn if the finished fit contradicts an assumption of the model."""

    @with_callbacks
    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: Any = None,
        sample_weight: Any = None,
        row_data: Any = None,
        **metadata: Any,
    ) -> Self:
        """Make one pass over a batch, going on from the last `fit` or `partial_fit`.

        The optimiser keeps its state between calls. The objective is that of `fit` on all rows
        seen so far, so a row that comes twice counts twice against `alpha`.

        Args:
            X: Shape (n, d). One row is enough.
            y: n labels, which need not cover the classes.
            classes: Every label that the stream will hold. Needed in the first call.
            sample_weight: Shape (n,), on one scale throughout the stream.
            row_data: Values for each row, which a custom loss takes by name.
            **metadata: As in `fit`.
        """
        check_row_alignment(X=X, y=y, sample_weight=sample_weight, row_data=row_data)
        routed = route_metadata(self, "partial_fit", sample_weight, metadata)
        with notify_callbacks(self, "partial_fit", X, y, sample_weight, routed):
            self._fit_batch(X, y, classes, sample_weight, row_data)
        return self

    def _fit_batch(self, X: Any, y: Any, classes: Any, sample_weight: Any, row_data: Any) -> None:
        if isinstance(self.class_weight, str):
            raise ValueError(
                'A stream has no class counts for class_weight="balanced". Pass a dict of weights.'
            )
        is_first = not hasattr(self, "coef_")
        levels = self._stream_levels(y, classes) if is_first else self._levels
        if classes is not None and set(distinct_labels(classes)[0].tolist()) != {*levels.tolist()}:
            raise ValueError(f"classes={classes!r} differs from the model's, {levels.tolist()}.")
        labels, numbers = distinct_labels(y)
        y = places_in(levels.tolist(), labels.tolist(), "classes")[numbers]
        sample = self._sample(
            X if is_first else self._known_columns(X), levels, y, sample_weight, row_data
        )
        if sample.total_weight == 0 and not is_first:
            return
        stream = self._current_stream()
        sample = replace(
            sample, weights=np.ones(len(y)) if sample.weights is None else sample.weights
        )
        data = self._dataset(sample, self._penalty(stream.weight + sample.total_weight))
        X64 = data.X if checks.is_sparse(data.X) else np.asarray(data.X)
        data = replace(data, X=X64.astype(np.float64, copy=False))  # the state has one dtype
        stream = stream.learn(data, sample.total_weight, self._seed())
        if is_first:
            self._adopt(X, levels, stream.params)
        self._set_params(stream.params)
        self.n_iter_ = np.array([1])
        self.n_samples_seen_, self.weight_seen_ = stream.n_rows, stream.weight
        self._stream = stream
        self.__dict__.pop("result_", None)

    def summary(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> "Summary":
        """Standard errors, tests and intervals for a fit with `alpha=0`, given its training rows.

        `options` are those of `lrjax.summarize`. Class weights make the errors robust.
        """
        from lrjax.inference.summarize import summarize

        check_row_alignment(X=X, y=y, sample_weight=sample_weight, cluster=options.get("cluster"))
        labels, numbers = distinct_labels(y)
        classes = self._levels.tolist()
        numbers = places_in(classes, labels.tolist(), "the fit")[numbers]
        sample = self._sample(self._known_columns(X), self._levels, numbers, sample_weight)
        objective = self._dataset(sample, self._penalty(sample.total_weight)).objective
        options = {"sampling_weights": self.class_weight is not None} | options
        labelled: list[Any] = [X, y, options.get("cluster")]
        index = next((argument.index for argument in labelled if hasattr(argument, "iloc")), None)
        y = pd.Series(numbers, index, name=getattr(y, "name", None))
        found = summarize(
            objective, sample.X, y, sample_weight=sample.weights, classes=classes, **options
        )
        own, best = (
            objective(p, sample.X, numbers, sample.weights) for p in (self.params_, found.params)
        )
        if own - best > max(1e-5, 2 * self.tol) * max(abs(best), 1):
            raise ValueError(
                "The fit is not the optimum on these rows, so their table would not be its own. "
                "Pass the training rows and weights, of a fit that converged."
            )
        return found

    def _penalty(self, total_weight: float) -> Penalty:
        alpha = 1.0 if self.alpha is None and self.C is None else self.alpha
        return on_mean_loss(
            float(as_alphas(alpha, self.C, ("alpha", "C"), 0)),
            float(as_l1_ratios(self.l1_ratio, "l1_ratio", 0)),
            total_weight,
        )

    def _stream_levels(self, y: Any, classes: Any) -> np.ndarray:
        if classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        levels = self._encode(classes)[0]
        if len(levels) < 2:
            raise ValueError(f"classes must list at least two, not {classes!r}.")
        return levels

    def _current_stream(self) -> Stream:
        """The stream so far, or a new one if the optimiser or the coefficients were replaced."""
        size = None if self.batch_size is None else checks.as_count(self.batch_size, "batch_size")
        if not hasattr(self, "coef_"):
            return Stream(self.optimizer, size)
        stream, params = vars(self).get("_stream"), self.params_
        if (
            stream is not None
            and (stream.optimizer, stream.batch_size) == (self.optimizer, size)
            and np.array_equal(stream.params.coef, params.coef)
            and np.array_equal(stream.params.intercept, params.intercept)
        ):
            return stream
        return Stream(self.optimizer, size, params, self.n_samples_seen_, self.weight_seen_)
