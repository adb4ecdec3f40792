"""The estimators' warnings."""

import os
import warnings

import sklearn.exceptions

from lrjax import result

_LIBRARY_PREFIXES = tuple(
    os.path.dirname(module.__file__ or "") + os.sep for module in (result, sklearn)
)

# Filters on scikit-learn's warning must match ours. The base is set here and not in the class
# statement, since `import lrjax` must not import scikit-learn.
result.ConvergenceWarning.__bases__ = (sklearn.exceptions.ConvergenceWarning,)


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's call, however many of scikit-learn's wrappers lie between."""
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=_LIBRARY_PREFIXES)
