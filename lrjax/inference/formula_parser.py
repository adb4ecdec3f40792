"""Parsing of a formula into a response, terms and offsets, through formulaic's grammar.

Each column name is replaced by a generated identifier before formulaic reads the text, so that a
name such as `1`, `class` or `a:b` is never interpreted as formula syntax or as Python.
"""

import ast
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from keyword import iskeyword
from math import comb
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Factor, Term, Token

from lrjax.inference.expression_parser import Scope, parse_expression
from lrjax.inference.expressions import Column, Expression
from lrjax.inference.limits import MAX_PARAMETER_COUNT, check_parameter_count

_ANSI_COLOR = re.compile(r"\x1b\[[0-9;]*m")
_STRING_OR_QUOTED_NAME = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`([^`]*)`""")
_IDENTIFIER = "_lrjax_column_{}_"
_IDENTIFIER_PATTERN = re.compile(_IDENTIFIER.format(r"\d+"))
_FACTOR_KEY = "\0{}\0"
FACTOR_KEY_PATTERN = re.compile(_FACTOR_KEY.format(r"\d+"))


@dataclass(frozen=True)
class NamedExpression:
    """A factor, an offset or the response, with its name as the table shows it."""

    name: str
    expression: Expression


@dataclass(frozen=True)
class ParsedFormula:
    """A formula whose names are all resolved.

    Attributes:
        terms: The right-hand side without its offsets. Each factor is a key of `factors`.
    """

    response: NamedExpression
    terms: SimpleFormula
    factors: dict[str, NamedExpression]
    offsets: list[NamedExpression]


def parse_formula(
    formula: str,
    frame: pd.DataFrame,
    variables: Mapping[str, Any],
    offset_column: str | None,
    excluded_columns: list[str],
) -> ParsedFormula:
    """Parse `formula` for the columns of `frame` and the caller's `variables`.

    `excluded_columns` and those of the response are left out of `.`.
    """
    if not isinstance(formula, str):
        raise TypeError(f'formula must be a string such as "y ~ x", not {type(formula).__name__}.')
    identifiers = {name: _IDENTIFIER.format(i) for i, name in enumerate(frame.columns.tolist())}
    columns = {identifier: name for name, identifier in identifiers.items()}
    scope = Scope(columns, frozenset(identifiers), variables, len(frame))
    try:
        with convert_formulaic_errors():
            text, has_dot = _replace_column_names(formula, identifiers, scope)
            response_text = next(
                (text[: token.source_start] for token in tokenize(text) if _is_tilde(token)), ""
            )
            if not response_text.strip():
                raise ValueError(f'A formula has the form "response ~ term + term", not {text!r}.')
            response = _parse_response(_parse_terms(f"{response_text} ~ 1", []).lhs, scope)
            excluded = {*excluded_columns, *response.expression.column_names}
            dot_columns = [identifiers[name] for name in identifiers if name not in excluded]
            if has_dot and len(dot_columns) > 2 * MAX_PARAMETER_COUNT:  # `-` may remove some
                check_parameter_count(len(dot_columns))
            terms = _parse_terms(text, dot_columns).rhs
            if not isinstance(terms, SimpleFormula):
                raise ValueError(f'A formula has the form "response ~ term + term", not {text!r}.')
            parsed = _resolve_terms(response, terms, scope)
    except ValueError as error:
        raise ValueError(_restore_column_names(str(error), scope)) from None
    if offset_column is not None:
        parsed.offsets.append(NamedExpression(f"offset({offset_column})", Column(offset_column)))
    return parsed


@contextmanager
def convert_formulaic_errors() -> Iterator[None]:
    """Raise formulaic's errors, and its warning about unseen levels, as `ValueError`."""
    try:
        # A NaN that a transform produces, such as the log of a negative number, is counted later.
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("error", DataMismatchWarning)
            yield
    except DataMismatchWarning as mismatch:
        raise ValueError(str(mismatch).split(" They are being")[0]) from None
    except FormulaicError as error:
        raise ValueError(f"In the formula: {_ANSI_COLOR.sub('', str(error))}") from None
    except SyntaxError as error:
        raise ValueError(
            f"In the formula: {error.msg} in {(error.text or '').strip()}. Inside a function, put "
            "backticks around a column name that is not a Python identifier."
        ) from None


def _replace_column_names(
    formula: str, identifiers: dict[str, str], scope: Scope
) -> tuple[str, bool]:
    """The formula with identifiers for its quoted and its top-level names; whether it has `.`."""

    def get_identifier(name: str) -> str:
        return identifiers.get(name) or scope.raise_unknown_name(name)

    text = _STRING_OR_QUOTED_NAME.sub(
        lambda match: match[0] if match[1] is None else get_identifier(match[1]), formula
    )
    parts, end, has_dot = [], 0, False
    for token in tokenize(text):
        has_dot |= token.token == "."
        if token.kind is Token.Kind.NAME and token.token not in scope.columns:
            parts += [text[end : token.source_start], get_identifier(token.token)]
            end = token.source_end + 1
    return "".join(parts) + text[end:], has_dot


def _restore_column_names(text: str, scope: Scope) -> str:
    def quote_name(match: re.Match[str]) -> str:
        name = scope.columns.get(match[0], match[0])
        return f"`{name}`" if not name.isidentifier() or iskeyword(name) else name

    return _IDENTIFIER_PATTERN.sub(quote_name, text)


def _is_tilde(token: Token) -> bool:
    return token.kind is Token.Kind.OPERATOR and token.token.startswith("~")


class _BoundedOperatorResolver(DefaultOperatorResolver):
    """Refuses an interaction with too many terms before formulaic expands it."""

    @property
    def operators(self) -> list[Any]:
        operators = super().operators
        for operator in operators:
            if operator.symbol in ("*", ":", "**", "^"):
                operator._to_terms = partial(_expand_terms, operator.symbol, operator._to_terms)
        return operators


def _expand_terms(symbol: str, expand: Callable[..., Any], left: Any, right: Any) -> Any:
    left_only, right_only = len(set(left) - set(right)), len(set(right) - set(left))
    count = left_only * right_only + comb(len(left) - left_only, 2)
    if symbol in ("**", "^"):
        exponent = str(next(iter(right), ""))
        degree = min(int(exponent), len(left)) if exponent.isdecimal() else 0
        count = sum(comb(len(left), size) for size in range(1, degree + 1))
    check_parameter_count(count)
    return expand(left, right)


def _parse_terms(text: str, dot_columns: list[str]) -> Any:
    parser = DefaultFormulaParser(operator_resolver=_BoundedOperatorResolver())
    context = {"__formulaic_variables_available__": dot_columns}
    return Formula.from_spec(text, parser=parser, context=context)


def _parse_response(terms: Any, scope: Scope) -> NamedExpression:
    if not isinstance(terms, SimpleFormula) or [len(term.factors) for term in terms] != [1]:
        raise ValueError(
            f"The response must be one column, not {terms}. For counts of events, use their "
            "proportion, with the number of trials as weights=."
        )
    match node := ast.parse(terms[0].factors[0].expr, mode="eval").body:
        case ast.Call(ast.Name("C"), [argument], []):
            node = argument
    return _parse_factor(node, scope)


def _parse_factor(node: ast.expr, scope: Scope) -> NamedExpression:
    source = ast.unparse(node)
    name = scope.columns.get(source) or _restore_column_names(source, scope)
    if any(isinstance(child, ast.BitXor) for child in ast.walk(node)):
        raise ValueError(f"In {name}, write a power with **. In Python, ^ is exclusive or.")
    # The table's index would otherwise have two rows with this name.
    name = "`Intercept`" if name == "Intercept" else name
    return NamedExpression(name, parse_expression(node, scope))


def _resolve_terms(response: NamedExpression, terms: SimpleFormula, scope: Scope) -> ParsedFormula:
    """Separate the offsets, and turn every other factor into a lookup of its evaluated values."""
    keys: dict[str, str] = {}
    factors, offsets, lookup_terms = {}, [], []
    for term in terms:
        lookups = []
        for factor in term.factors:
            if factor.eval_method is Factor.EvalMethod.LITERAL:
                lookups.append(factor)
                continue
            node = ast.parse(factor.expr, mode="eval").body
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "offset":
                if len(term.factors) > 1:
                    raise ValueError("An offset cannot be part of an interaction.")
                offsets.append(_parse_factor(node, scope))
                continue
            key = keys.setdefault(factor.expr, _FACTOR_KEY.format(len(keys)))
            if key not in factors:
                factors[key] = _parse_factor(node, scope)
            lookups.append(Factor(key, eval_method="lookup"))
        if lookups:
            lookup_terms.append(Term(lookups))
    return ParsedFormula(response, SimpleFormula(lookup_terms), factors, offsets)
