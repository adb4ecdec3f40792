"""Numeric columns that identify rows. In a file sorted by the target, they would leak it."""

import re

import numpy as np

from lrjax.tables.cells import Cells

MIN_ROW_COUNT = 20  # below this, distinct values are no evidence of an identifier
_MAX_SPAN_RATIO = 1.5  # a serial number's range over its count, allowing for deleted rows

# These match a name's words, in lower case and joined by single spaces.
_KEY_NAME = re.compile(r"(.* )?(id|uuid)|id .*")
_ROW_LABEL_NAME = re.compile(r"(.* )?index|unnamed \d+|row ?(names?|id|num|number)")
_SERIAL_NAME = re.compile(r"(.* )?(number|num|no|nr|key|code|serial|#)|row|obs|record|case")
_MEASUREMENT_NAME = re.compile(r"(.* )?(age|year|month|week|day|time|dose)s?( .*)?")


def is_identifier(cells: Cells, numbers: np.ndarray, y: np.ndarray, is_unnamed: bool) -> bool:
    """Whether the column's whole numbers label the rows and do not measure them.

    Args:
        numbers: The column's values, shape (n,), with NaN where missing.
        y: Each row's class index, or -1 where missing.
        is_unnamed: Whether the header leaves the column blank.
    """
    name = " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cells.name)))
    name = name.lower()
    is_key = bool(_KEY_NAME.fullmatch(name))
    is_row_label = is_unnamed or cells.name == "...1" or bool(_ROW_LABEL_NAME.fullmatch(name))
    head = numbers[:100]  # it settles most columns without a pass over every row
    if _has_fractions(head) or not (is_key or is_row_label or _may_be_serial(name, head)):
        return False
    rows = np.flatnonzero(~np.isnan(numbers))
    if not len(rows) or _has_fractions(numbers):
        return False
    distinct_count = cells.count_distinct(rows)[0]  # as written: float64 merges 18-digit keys
    if is_key or is_row_label:
        return distinct_count > 0.9 * len(rows) or (is_key and distinct_count > MIN_ROW_COUNT)
    if distinct_count < max(len(rows), MIN_ROW_COUNT):
        return False
    values, labels = numbers[rows], y[rows][y[rows] >= 0]
    steps = np.diff(values)
    is_sorted = bool((steps >= 0).all() or (steps <= 0).all())
    if _SERIAL_NAME.fullmatch(name) and (
        is_sorted or len(f"{values.min():.0f}") == len(f"{values.max():.0f}")
    ):
        return True
    are_classes_contiguous = np.count_nonzero(np.diff(labels)) < len(np.unique(labels))
    is_dense = np.ptp(values) < _MAX_SPAN_RATIO * len(values)
    return bool(is_dense or (is_sorted and are_classes_contiguous))


def _has_fractions(numbers: np.ndarray) -> bool:
    return bool((numbers % 1 > 0).any())


def _may_be_serial(name: str, head: np.ndarray) -> bool:
    exact = head[abs(head) < 2**53]
    return not _MEASUREMENT_NAME.fullmatch(name) and len(np.unique(exact)) == len(exact)
