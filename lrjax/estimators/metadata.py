"""scikit-learn's metadata routing and callbacks, around a fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import process_routing


def route_metadata(
    estimator: Any, method: str, sample_weight: Any, metadata: dict[str, Any]
) -> Any:
    """What the estimator's scorer and callbacks request. None if routing is disabled."""
    if get_config()["enable_metadata_routing"]:
        return process_routing(estimator, method, sample_weight=sample_weight, **metadata)
    if metadata:
        raise ValueError(
            f"{type(estimator).__name__}.{method} has no argument {next(iter(metadata))!r}. "
            "Metadata for scorers and callbacks is only supported if enable_metadata_routing=True."
        )
    return None


@contextmanager
def notify_callbacks(
    estimator: Any, method: str, X: Any, y: Any, sample_weight: Any, routed: Any
) -> Iterator[None]:
    """Report the body to the callbacks as one task. The method must be `with_callbacks`."""
    if routed is None:
        at_begin = at_end = {} if sample_weight is None else {"sample_weight": sample_weight}
    else:
        at_begin, at_end = routed.callback.on_fit_task_begin, routed.callback.on_fit_task_end
    context = estimator._init_callback_context(task_name=method)
    context.call_on_fit_task_begin(estimator=estimator, X=X, y=y, metadata=at_begin)
    yield
    context.call_on_fit_task_end(
        estimator=estimator, X=X, y=y, metadata=at_end, reconstruction_attributes={}
    )
