"""An expression as a tree of allowed operations, and how it is worked out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from feedline.errors import ConfigError
from feedline.preprocessing.steps._operations import OPERATIONS
from feedline.preprocessing.steps._values import ONE_ROW, Scope, Value, chosen_from


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Sequence[Node]


Node = Call | Value | str
"""An operation, a constant, or a column's name."""

Evaluate = Callable[[Node, Scope], Value]


def call(name: str, *arguments: Node) -> Node:
    """A call, or its result if that is the same in every row."""
    node = Call(name, arguments)
    if all(isinstance(each, Value) for each in arguments):
        return replace(evaluate({}, node, ONE_ROW), constant=True)
    return node


def columns_in(node: Node) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, Call):
        for argument in node.arguments:
            yield from columns_in(argument)


def evaluate(columns: Mapping[str, Value], node: Node, scope: Scope) -> Value:
    if not isinstance(node, Call):
        return (columns[node] if isinstance(node, str) else node).within(scope)
    if node.name in GUARDS:
        return GUARDS[node.name](partial(evaluate, columns), scope, *node.arguments)
    arguments = [evaluate(columns, each, scope) for each in node.arguments]
    try:
        result = OPERATIONS[node.name].compute(*arguments)
    except pa.ArrowException as error:  # such as a pattern that is none
        raise ConfigError(f"{node.name.upper()} cannot be worked out: {error}") from None
    return result if isinstance(result, Value) else Value.computed(result, scope)


# These work out an argument only for the rows that reach it, so that `x <> 'unknown' AND x > 5` cannot fail.


def _case(evaluate: Evaluate, scope: Scope, *nodes: Node) -> Value:
    """The nodes are a condition and its result, again and again, and then the result for all other rows."""
    conditions, results, remaining = [], [], scope
    for condition, result in zip(nodes[:-1:2], nodes[1::2], strict=True):
        conditions.append(evaluate(condition, remaining).truths().fill_null(False))
        results.append(evaluate(result, remaining.where(conditions[-1])))
        remaining = remaining.where(pc.invert(conditions[-1]))
    results.append(evaluate(nodes[-1], remaining))
    return chosen_from(results, partial(pc.case_when, pc.make_struct(*conditions)), scope)


def _coalesce(evaluate: Evaluate, scope: Scope, *nodes: Node) -> Value:
    values, remaining = [], scope
    for node in nodes:
        values.append(evaluate(node, remaining))
        remaining = remaining.where(values[-1].missing())
    return chosen_from(values, pc.coalesce, scope)


def _connect(kernel: Callable[..., pa.Array], decisive: bool, evaluate: Evaluate, scope: Scope, *nodes: Node) -> Value:
    truths = evaluate(nodes[0], scope).truths()
    for node in nodes[1:]:
        undecided = (pc.invert(truths) if decisive else truths).fill_null(True)
        truths = kernel(truths, evaluate(node, scope.where(undecided)).truths())
    return Value.computed(truths, scope)


def _try(evaluate: Evaluate, scope: Scope, node: Node) -> Value:
    return evaluate(node, Scope(scope.size, lenient=True))


GUARDS: dict[str, Callable[..., Value]] = {
    "case": _case,
    "coalesce": _coalesce,
    "and": partial(_connect, pc.and_kleene, False),
    "or": partial(_connect, pc.or_kleene, True),
    "try": _try,
}
