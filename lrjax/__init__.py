"""Logistic, softmax and ordinal regression in JAX: train with optax, solve exactly, compare."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lrjax.custom_penalty import CustomPenalty
from lrjax.losses import logistic_loss, ordinal_loss, softmax_loss
from lrjax.models import Model, Params, custom_model, logistic, ordinal, softmax
from lrjax.objective import Objective
from lrjax.penalties import L1, L2, ElasticNet, GroupLasso
from lrjax.result import ConvergenceWarning, Result, Status
from lrjax.robust_losses import focal_loss, generalized_cross_entropy, label_smoothing_loss
from lrjax.solvers.solve import solve
from lrjax.training.train import train

if TYPE_CHECKING:
    from lrjax import plots
    from lrjax.estimators.cross_validated import LogisticRegressionCV
    from lrjax.estimators.logistic import LogisticRegression
    from lrjax.estimators.ordinal import OrdinalRegression
    from lrjax.evaluation.evaluate import evaluate
    from lrjax.evaluation.report import Report
    from lrjax.inference.regress import regress
    from lrjax.inference.summarize import summarize
    from lrjax.inference.summary import Summary
    from lrjax.storage import load, save
    from lrjax.studies.bootstrap import Bootstrap, bootstrap
    from lrjax.studies.compare import compare
    from lrjax.studies.comparison import Comparison
    from lrjax.studies.cross_validation import CrossValidation, cross_validate
    from lrjax.studies.methods import Method
    from lrjax.studies.path import Path, path
    from lrjax.studies.sweep import sweep
    from lrjax.tables.model import TableModel
    from lrjax.tables.parquet import parquet_batches

__version__ = "0.1.0"

__all__ = [
    "L1",
    "L2",
    "Bootstrap",
    "Comparison",
    "ConvergenceWarning",
    "CrossValidation",
    "CustomPenalty",
    "ElasticNet",
    "GroupLasso",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Method",
    "Model",
    "Objective",
    "OrdinalRegression",
    "Params",
    "Path",
    "Report",
    "Result",
    "Status",
    "Summary",
    "TableModel",
    "bootstrap",
    "compare",
    "cross_validate",
    "custom_model",
    "evaluate",
    "focal_loss",
    "generalized_cross_entropy",
    "label_smoothing_loss",
    "load",
    "logistic",
    "logistic_loss",
    "ordinal",
    "ordinal_loss",
    "parquet_batches",
    "path",
    "plots",
    "regress",
    "save",
    "softmax",
    "softmax_loss",
    "solve",
    "summarize",
    "sweep",
    "train",
]

# Most of these import pandas or scikit-learn, so they wait until first use.
_DEFERRED = {
    "Bootstrap": "lrjax.studies.bootstrap",
    "Comparison": "lrjax.studies.comparison",
    "CrossValidation": "lrjax.studies.cross_validation",
    "LogisticRegression": "lrjax.estimators.logistic",
    "LogisticRegressionCV": "lrjax.estimators.cross_validated",
    "Method": "lrjax.studies.methods",
    "OrdinalRegression": "lrjax.estimators.ordinal",
    "Path": "lrjax.studies.path",
    "Report": "lrjax.evaluation.report",
    "Summary": "lrjax.inference.summary",
    "TableModel": "lrjax.tables.model",
    "bootstrap": "lrjax.studies.bootstrap",
    "compare": "lrjax.studies.compare",
    "cross_validate": "lrjax.studies.cross_validation",
    "evaluate": "lrjax.evaluation.evaluate",
    "load": "lrjax.storage",
    "parquet_batches": "lrjax.tables.parquet",
    "path": "lrjax.studies.path",
    "regress": "lrjax.inference.regress",
    "save": "lrjax.storage",
    "summarize": "lrjax.inference.summarize",
    "sweep": "lrjax.studies.sweep",
}


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("lrjax.plots")
    if name not in _DEFERRED:
        raise AttributeError(f"module 'lrjax' has no attribute {name!r}")
    return getattr(import_module(_DEFERRED[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
