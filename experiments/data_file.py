"""Read the optional data file of an experiment."""

import csv

import pandas as pd


def read(path):
    """Features and 0/1 labels, from a table with the label last and perhaps a line of names."""
    layout = {"sep": None, "engine": "python"}  # finds the separator
    try:
        first_line = pd.read_csv(path, header=None, nrows=1, **layout)
        has_names = first_line.select_dtypes("number").empty
        table = pd.read_csv(path, header=0 if has_names else None, **layout).astype(float)
    except (OSError, ValueError, csv.Error) as error:
        raise SystemExit(f"Cannot read {path} as a table of numbers: {error}") from None
    if not has_names:
        table.columns = [f"x{number + 1}" for number in table.columns]
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    if set(y) != {0, 1}:
        raise SystemExit(f"The last column of {path} must hold the labels 0 and 1.")
    return X, y.astype(int)
