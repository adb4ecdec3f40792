"""Translation of a factor's Python code to an `Expression`, with every name resolved."""

import ast
import builtins
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from formulaic.transforms import TRANSFORMS

from lrjax import checks
from lrjax.inference.expressions import BUILT_IN_NAMES, Column, Expression, Operation, Variable

_HINTS_FOR_R_NAMES = {
    "factor": " For categories, write C().",
    "cbind": " For counts of events, use their proportion, with the number of trials as weights=.",
}
# Functions and methods whose result can be defined in a row where an argument is missing.
_ACCEPT_MISSING = {
    *("isna", "isnull", "notna", "notnull", "isnan", "isfinite"),
    *("fillna", "nan_to_num", "ffill", "bfill", "interpolate", "combine_first"),
    *("lag", "shift"),
}
# Those that select among their arguments, and need only the first, a condition, in every row.
_CONDITIONALS = {"where", "mask", "select"}
_NESTED_SCOPES = ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_SYNTAX_ONLY = (
    ast.Constant | ast.List | ast.Tuple | ast.Dict | ast.Slice | ast.Starred | ast.FormattedValue
)


@dataclass(frozen=True)
class Scope:
    """What a formula's names refer to: columns, then the caller's variables, then built-in names.

    Attributes:
        columns: Each column's name, by the identifier that stands for it in the parsed formula.
        variables: The caller's local and global variables.
    """

    columns: Mapping[str, str]
    column_names: frozenset[str]
    variables: Mapping[str, Any]
    row_count: int

    def find_column(self, node: ast.AST) -> Column | None:
        """The column that a node refers to: by name, by a dotted name, or as `Q("name")`."""
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                return Column(name) if name in self.column_names else self.raise_unknown_name(name)
            case ast.Name() | ast.Attribute():
                name = self.columns.get(ast.unparse(node), ast.unparse(node))
                return Column(name) if name in self.column_names else None
        return None

    def resolve_name(self, name: str, is_called: bool) -> Variable | None:
        """The caller's variable, or None for a built-in name."""
        is_built_in = name in BUILT_IN_NAMES or hasattr(builtins, name)
        if name not in self.variables:
            return None if is_built_in else self.raise_unknown_name(name)
        value = self.variables[name]
        # As in R, a call skips variables that are not functions, such as `C = 1.0`.
        is_skipped = is_called and (name == "offset" or not callable(value))
        if is_built_in and (is_skipped or value is TRANSFORMS.get(name, ...)):
            return None
        if isinstance(shape := getattr(value, "shape", None), tuple) and shape[:1] == (
            self.row_count,
        ):
            raise ValueError(
                f"{name!r} is outside the data, so its rows may not match. Make it a column."
            )
        return Variable(value)

    def raise_unknown_name(self, name: str) -> NoReturn:
        hint = _HINTS_FOR_R_NAMES.get(name) or checks.suggestion(name, sorted(self.column_names))
        raise ValueError(f"The data has no column {name!r}.{hint}")


def parse_expression(node: ast.expr, scope: Scope) -> Expression:
    """The tree of operations that computes `node`, which is modified."""
    if column := scope.find_column(node):
        return column
    if isinstance(node, ast.Name) and (variable := scope.resolve_name(node.id, is_called=False)):
        return variable
    is_nested_scope = isinstance(node, _NESTED_SCOPES)
    extractor = _OperandExtractor(scope, _get_bound_names(node) if is_nested_scope else None)
    function_name = _get_function_name(node)
    source, operands = ast.unparse(extractor.replace_operands(node)), extractor.operands
    if is_nested_scope:  # code that is evaluated in a mapping sees its names only as parameters
        names = ", ".join([*operands, *extractor.built_in_names])
        source = f"(lambda {names}: {source})({names})"
    missing_allowed: set[str] = set()
    if function_name in _ACCEPT_MISSING:
        missing_allowed = set(operands)
    elif function_name in _CONDITIONALS and isinstance(node, ast.Call) and node.args:
        missing_allowed = operands.keys() - {getattr(n, "id", "") for n in ast.walk(node.args[0])}
    return Operation(source, operands, frozenset(missing_allowed), isinstance(node, ast.BinOp))


class _OperandExtractor(ast.NodeTransformer):
    """Replaces the operands of one operation by the variables `_0`, `_1` and so on.

    A lambda or a comprehension, for which `bound_names` is not None, is one operation whose
    operands are its free variables.
    """

    def __init__(self, scope: Scope, bound_names: set[str] | None) -> None:
        self.scope, self.bound_names = scope, bound_names
        self.operands: dict[str, Expression] = {}
        self.built_in_names: set[str] = set()

    def replace_operands(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, ast.Call):
            return self.generic_visit(node)
        function = node.func
        if isinstance(function, ast.Name):
            node.func = self._replace_name(function, is_called=True)
        elif isinstance(function, ast.Attribute):
            function.value = self.visit(function.value)
        else:
            node.func = self.visit(function)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node

    def visit(self, node: ast.AST) -> Any:
        is_bound = isinstance(node, ast.Name) and node.id in (self.bound_names or ())
        if not is_bound and (column := self.scope.find_column(node)):
            return self._add_operand(column)
        if isinstance(node, ast.Name):
            return self._replace_name(node, is_called=False)
        is_operand = isinstance(node, ast.expr) and not isinstance(node, _SYNTAX_ONLY)
        if is_operand and self.bound_names is None:
            return self._add_operand(parse_expression(node, self.scope))  # type: ignore[arg-type]
        return self.replace_operands(node)

    def _replace_name(self, node: ast.Name, is_called: bool) -> ast.Name:
        if node.id in (self.bound_names or ()):
            return node
        if variable := self.scope.resolve_name(node.id, is_called):
            return self._add_operand(variable)
        self.built_in_names.add(node.id)
        return node

    def _add_operand(self, operand: Expression) -> ast.Name:
        name = f"_{len(self.operands)}"
        self.operands[name] = operand
        return ast.Name(name, ast.Load())


def _get_bound_names(node: ast.AST) -> set[str]:
    nodes = list(ast.walk(node))
    targets = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return targets | {n.arg for n in nodes if isinstance(n, ast.arg)}


def _get_function_name(node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name
    return None
