"""Parse and evaluate users' formulas. Only arithmetic and the listed functions are allowed, so configs run no code."""

import ast
import math
import re
from collections.abc import Mapping
from functools import cache, reduce
from itertools import pairwise
from typing import Any

from configs import documents

MAX_FORMULA_LENGTH = 500
_MAX_NODE_COUNT = 4 * MAX_FORMULA_LENGTH
# The number of arguments of each function, by its name in numpy.
_ARGUMENT_COUNTS = {
    **dict.fromkeys(("abs", "sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "sign"), 1),
    **dict.fromkeys(("arcsin", "arccos", "arctan", "isfinite"), 1),
    **dict.fromkeys(("where", "clip"), 3),
    **dict.fromkeys(("arctan2", "hypot", "minimum", "maximum"), 2),
}
# The numpy function of each operator.
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.Mod: "mod",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.And: "logical_and",
    ast.Or: "logical_or",
    ast.Not: "logical_not",
}
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_CONDITIONS = (*_COMPARISONS, "logical_and", "logical_or", "logical_not", "isfinite", "where")
# A number, a column's name, or a numpy function's name followed by its arguments.
Expression = float | str | tuple[Any, ...]


def _join_expressions(function_name: str, expressions: list[Expression]) -> Expression:
    return reduce(lambda left, right: (function_name, left, right), expressions)


def _convert_node(node: ast.AST) -> Expression:
    """Convert a Python syntax tree to an `Expression`, or raise ValueError for a construct that is not allowed."""
    match node:
        case ast.Constant(value=float() | int() as value):
            return float(value)
        case ast.Name(id=name):
            return math.pi if name == "pi" else name
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)], _convert_node(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)], _convert_node(left), _convert_node(right)
        case ast.Compare(left=left, ops=[ast.In() | ast.NotIn() as op], comparators=[ast.Tuple(elts=[_, *_] as items)]):
            member = _convert_node(left)
            matches = _join_expressions("logical_or", [("equal", member, _convert_node(item)) for item in items])
            return matches if isinstance(op, ast.In) else ("logical_not", matches)
        case ast.Compare(left=left, ops=ops, comparators=others) if all(type(op) in _OPERATORS for op in ops):
            pairs = pairwise(map(_convert_node, [left, *others]))
            return _join_expressions(
                "logical_and", [(_OPERATORS[type(op)], *pair) for op, pair in zip(ops, pairs, strict=True)]
            )
        case ast.BoolOp(op=op, values=values):
            return _join_expressions(_OPERATORS[type(op)], list(map(_convert_node, values)))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            if name not in _ARGUMENT_COUNTS:
                raise ValueError(f"unknown function '{name}'; {documents.suggest_name(name, _ARGUMENT_COUNTS)}")
            if len(arguments) != _ARGUMENT_COUNTS[name]:
                raise ValueError(f"{name} takes {_ARGUMENT_COUNTS[name]} argument(s), not {len(arguments)}")
            return name, *map(_convert_node, arguments)
    raise ValueError(f"'{ast.unparse(node)}' can't be used; write + - * / **, comparisons, in (a, b), and, or, not")


def _count_nodes(expression: Expression, limit: int) -> int:
    """Return the size of `expression`, or any number above `limit`. Chained comparisons repeat their operands."""
    node_count = 1
    for argument in expression[1:] if isinstance(expression, tuple) else ():
        if node_count <= limit:
            node_count += _count_nodes(argument, limit - node_count)
    return node_count


@cache
def _parse_formula(text: str) -> Expression:
    if len(text) > MAX_FORMULA_LENGTH:
        raise ValueError(f"a formula has at most {MAX_FORMULA_LENGTH} characters; split it into several observables")
    try:
        expression = _convert_node(ast.parse(" ".join(text.split()), mode="eval").body)
    except SyntaxError, RecursionError, OverflowError, MemoryError:
        hint = "; write and, or, not in place of &&, ||, !" if re.search(r"&&|\|\||!(?!=)", text) else ""
        raise ValueError(f"'{text}' is not a formula{hint}") from None
    if _count_nodes(expression, _MAX_NODE_COUNT) > _MAX_NODE_COUNT:
        raise ValueError("the formula nests too many comparisons; split it into several observables")
    return expression


def check_formula(text: str) -> str:
    """Return `text` unchanged, or raise ValueError if it is not a valid formula."""
    _parse_formula(text)
    return text


def check_condition(text: str) -> str:
    """Return `text` unchanged, or raise ValueError unless it is a comparison, a logical expression or one column."""
    expression = _parse_formula(text)
    if isinstance(expression, float) or (isinstance(expression, tuple) and expression[0] not in _CONDITIONS):
        raise ValueError(f"'{text}' is not a condition; write a comparison such as 'm_ll > 20', or a range [low, high]")
    return text


def _collect_column_names(expression: Expression) -> set[str]:
    if isinstance(expression, tuple):
        return set().union(*map(_collect_column_names, expression[1:]))
    return {expression} if isinstance(expression, str) else set()


def list_column_names(text: str) -> set[str]:
    """Return the names of the columns that the formula `text` reads."""
    return _collect_column_names(_parse_formula(text))


def _apply_function(function_name: str, arguments: list[Any]) -> Any:
    """Apply a numpy function. A condition on NaN is NaN, unless the other operand of `and` or `or` decides it."""
    import numpy as np

    result = np.asarray(getattr(np, function_name)(*arguments), np.float64)
    if function_name not in _CONDITIONS or function_name == "isfinite":
        return result
    first, last = arguments[0], arguments[0 if function_name == "where" else -1]
    is_undefined = np.isnan(first) | np.isnan(last)
    if function_name == "logical_and":
        is_undefined &= (first != 0) & (last != 0)
    elif function_name == "logical_or":
        is_undefined &= ~((np.abs(first) > 0) | (np.abs(last) > 0))
    return np.where(is_undefined, np.nan, result)


def evaluate_formula(text: str, columns: Mapping[str, Any]) -> Any:
    """Evaluate the formula `text` in float64. A comparison gives 0 or 1, or NaN if an operand is NaN.

    Returns:
        An array of shape (N,), or of shape () if the formula reads no column.
    """
    import numpy as np

    def evaluate_expression(expression: Expression) -> Any:
        if isinstance(expression, tuple):
            function_name, *arguments = expression
            return _apply_function(function_name, list(map(evaluate_expression, arguments)))
        return np.asarray(columns[expression] if isinstance(expression, str) else expression, np.float64)

    with np.errstate(all="ignore"):
        return evaluate_expression(_parse_formula(text))
