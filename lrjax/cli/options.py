"""The commands' arguments."""

import argparse
from collections.abc import Callable, Sequence
from math import inf
from pathlib import Path
from typing import Any

import lrjax
from lrjax.links import LINKS

_FORMATS = (
    "delimited or LIBSVM text (compressed or not), Parquet (a file or a folder) or a workbook"
)
_WORDS: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
_COLUMNS: dict[str, Any] = {**_WORDS, "metavar": "COLUMN"}


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The arguments. Bad usage exits with status 2."""
    parser = argparse.ArgumentParser(prog="lrjax", description=lrjax.__doc__)
    parser.add_argument("--version", action="version", version=f"lrjax {lrjax.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary, define in (
        ("fit", "fit a model to a file, and report on held-out rows", _define_fit),
        ("predict", "write a saved model's labels and probabilities as CSV", _define_predict),
        ("compare", "race full-batch, SGD and mini-batch descent to the optimum", _define_compare),
    ):
        define(commands.add_parser(name, help=summary, description=summary))
    arguments = parser.parse_args(argv)
    if conflict := _conflict(vars(arguments)):
        commands.choices[arguments.command].error(conflict)
    given = vars(arguments)
    if arguments.command != "predict":
        given["penalty"] = arguments.penalty or ("none" if given.get("summary") else "l2")
    if arguments.command == "fit" and arguments.test_size is None:
        given["test_size"] = 0 if arguments.summary or arguments.test else 0.2
    return arguments


def _conflict(given: dict[str, Any]) -> str | None:
    if given["file"] is None and given.get("target") is not None:
        return "--target needs a FILE"
    if given.get("l1_ratio") is not None and given["penalty"] != "elasticnet":
        return "--l1-ratio needs --penalty elasticnet"
    for name in "strength", "alpha", "C", "cv":
        if given.get(name) is not None and (given["penalty"] == "none" or given.get("summary")):
            return (
                f"--{name} needs a penalty{', and --summary has none' * bool(given.get('summary'))}"
            )
    if given.get("summary") and (given["penalty"] not in (None, "none") or given["balanced"]):
        return "--summary takes no penalty and no --balanced, which would make its p-values wrong"
    if given.get("sampling_weights") and given["weights"] is None:
        return "--sampling-weights needs --weights"
    for name in "firth", "robust", "cluster", "profile":
        if given.get(name) and not given["summary"]:
            return f"--{name} needs --summary"
    return None


def _define_fit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help=_FORMATS)
    add = _define_columns(parser)
    add("--weights", metavar="COLUMN", help="integers are counts; others are sampling weights")
    add(
        "--sampling-weights",
        action="store_true",
        help="each row is one observation even if --weights holds integers, as in a survey",
    )

    add, add_amount = _define_model(parser)
    add_amount("--alpha", type=_amount, help="the penalty beside the summed loss (default: 1)")
    add_amount("--C", type=_positive, help="1 / alpha")
    add_amount(
        "--cv",
        type=_whole(2),
        nargs="?",
        const=5,
        metavar="FOLDS",
        help="choose the amount by cross-validated log-loss (default: 5 folds)",
    )
    add("--raw-units", action="store_true", help="penalise per unit, not per standard deviation")
    add("--balanced", action="store_true", help="give each class the same total weight")
    add_rule = parser.add_argument_group("decision").add_mutually_exclusive_group().add_argument
    add_rule(
        "--costs",
        type=_positive,
        nargs=2,
        metavar=("FP", "FN"),
        help="choose the threshold by the costs of a false positive and of a false negative",
    )
    add_rule(
        "--threshold",
        type=_threshold_rule,
        metavar="P",
        help="predict the positive class from this probability up; f1 or youden chooses it on "
        "the training rows",
    )

    add = parser.add_argument_group("inference").add_argument
    add(
        "--summary",
        action="store_true",
        help="fit all complete rows with no penalty, and print standard errors and p-values",
    )
    add("--firth", action="store_true", help="reduce the bias, and keep estimates finite")
    add("--profile", action="store_true", help="intervals and p-values by likelihood ratios")
    add("--robust", action="store_true", help="sandwich standard errors")
    add("--cluster", metavar="COLUMN", help="groups of dependent rows, for cluster-robust errors")

    group = parser.add_argument_group("report")
    add, add_test = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add_test(
        "--test-size",
        type=_number("a share from 0 to below 1", lambda share: 0 <= share < 1),
        metavar="SHARE",
        help="of each class, to hold out; 0 fits every row (default: 0.2)",
    )
    add_test("--test", type=Path, metavar="FILE", help="held-out rows in a file of their own")
    _define_unseen_levels(add, "in the --test file")
    add("--seed", type=_whole(0), default=0, help="for the held-out rows and folds (default: 0)")
    add("--top", type=_whole(1), default=40, metavar="N", help="coefficients shown (default: 40)")
    add("--save", type=Path, metavar="MODEL", help="store the model, for lrjax predict")
    add("--out", type=Path, metavar="DIR", help="save figures, and the tables as CSV")
    _define_dialect(parser)


def _define_predict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="from lrjax fit --save, or lrjax.save")
    add("file", type=Path, metavar="FILE", help=_FORMATS)
    add("--threshold", type=_probability, metavar="P", help="in place of the model's own")
    add("--keep", **_COLUMNS, help="copy these, such as an identifier, to the output")
    _define_unseen_levels(add, "in FILE")
    add("--out", type=Path, metavar="CSV", help="default: standard output")
    _define_dialect(parser)


def _define_unseen_levels(add: Callable[..., Any], location: str) -> None:
    add(
        "--unseen-levels",
        choices=("error", "baseline"),
        default="error",
        help=f"refuse a level {location} that training did not see (the default), or treat it as "
        "the commonest level",
    )


def _define_compare(parser: argparse.ArgumentParser) -> None:
    about = f"{_FORMATS} (default: bundled breast-cancer data)"
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help=about)
    _define_columns(parser)
    _define_model(parser, strength=" (default: 0.01)")
    add = parser.add_argument_group("race").add_argument
    add(
        "--batch-sizes",
        nargs="+",
        type=lambda text: None if text == "full" else _whole(1)(text),
        metavar="SIZE",
        help="rows in each step, or 'full' (default: full 1 32)",
    )
    add("--epochs", type=_whole(1), default=100, help="passes over the data (default: 100)")
    add("--seeds", type=_whole(1), default=5, help="runs of each method (default: 5)")
    add("--no-standardize", action="store_true", help="step on the columns as they are")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="where the figure and the CSV files go (default: a new folder, lrjax-compare[-N])",
    )
    _define_dialect(parser)


def _define_columns(parser: argparse.ArgumentParser) -> Callable[..., Any]:
    about = "A COLUMN is a name, a number from 1, 'first' or 'last'."
    add = parser.add_argument_group("columns", about).add_argument
    add("--target", metavar="COLUMN", help="holds the classes; LIBSVM text needs none")
    add(
        "--classes",
        nargs="+",
        metavar="LABEL",
        help="the classes in order; of two, the last is positive (default: sorted)",
    )
    add("--drop-unlabelled", action="store_true", help="leave out rows that have no class")
    add("--drop", **_COLUMNS, help="are no features")
    add("--categorical", **_COLUMNS, help="hold categories, whatever they look like")
    add("--numeric", **_COLUMNS, help="hold numbers, whatever they look like")
    add(
        "--max-levels",
        type=_whole(1),
        default=100,
        metavar="N",
        help="levels kept for a text column; rarer ones are pooled (default: 100)",
    )
    add("--keep-case", action="store_true", help="take Yes and yes for different words")
    return add


def _define_model(parser: argparse.ArgumentParser, strength: str = "") -> tuple[Any, Any]:
    """Functions that add an option, and one more way to give the penalty's amount."""
    group = parser.add_argument_group("model")
    add, add_amount = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add("--ordinal", action="store_true", help="the classes are ordered; words need --classes")
    add("--link", choices=LINKS, default="logit", help="default: logit")
    add("--device", choices=("cpu", "gpu"), help="default: a GPU if JAX has one")
    add("--penalty", choices=("l2", "l1", "elasticnet", "none"), help="default: l2")
    add("--l1-ratio", type=_probability, metavar="RATIO", help="for elasticnet (default: 0.5)")
    add_amount("--strength", type=_amount, help=f"the penalty beside the mean loss{strength}")
    return add, add_amount


def _define_dialect(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading", "For what the file leaves unclear.").add_argument
    add("--header", action=argparse.BooleanOptionalAction, help="the first row names the columns")
    add("--skip", type=_whole(0), default=0, metavar="N", help="lines to ignore at the top")
    add("--separator", type=_separator, metavar="CHAR", help="one character, 'tab' or 'space'")
    add("--decimal", choices=(".", ","), metavar="MARK", help="'.' or ','")
    add(
        "--gap",
        **_WORDS,
        metavar="WORD",
        help="also means a missing value, such as -999, or in one column Glucose=0",
    )
    add("--encoding", type=_encoding, metavar="NAME", help="default: utf-8, utf-16 or cp1252")
    add("--sheet", metavar="NAME", help="of a workbook (default: the first visible one)")


def _number(rule: str, is_valid: Callable[[Any], bool], kind: type = float) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            if is_valid(value := kind(text)):
                return value
        except (ValueError, LookupError):
            pass
        raise argparse.ArgumentTypeError(f"must be {rule}, not {text!r}")

    return convert


def _whole(least: int) -> Callable[[str], int]:
    return _number(f"a whole number, {least} or more", lambda value: value >= least, int)


_amount = _number("a number, 0 or more", lambda value: 0 <= value < inf)
_positive = _number("a positive number", lambda value: value > 0)
_probability = _number("a number from 0 to 1", lambda value: 0 <= value <= 1)
_encoding = _number("a text encoding, such as cp1252", lambda name: bool("x".encode(name)), str)


def _threshold_rule(text: str) -> str | float:
    return text if text in ("f1", "youden") else _probability(text)


def _separator(text: str) -> str:
    text = {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise argparse.ArgumentTypeError(f"must be one character, 'tab' or 'space', not {text!r}")
    return text
