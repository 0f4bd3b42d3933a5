"""From SQL, which sqlglot parses, to a tree of allowed operations. Whatever is not listed here is refused."""

import difflib
import re
from collections.abc import Callable
from typing import Any, ClassVar

import pyarrow as pa
import sqlglot
from sqlglot import Dialect, TokenType, exp
from sqlglot.errors import ParseError, SqlglotError

from feedline.errors import ConfigError
from feedline.preprocessing.steps import _text  # noqa: F401 (it registers its operations)
from feedline.preprocessing.steps._expression import Node, call
from feedline.preprocessing.steps._operations import OPERATIONS
from feedline.preprocessing.steps._times import MONTHS_IN, SECONDS_IN, UNITS, unit_named
from feedline.preprocessing.steps._values import ONE_ROW, Value

_LONGEST = 50_000
_DEEPEST = 150
_ROW_LOCAL = "A step sees one row, and no other rows, files, clock or random values"


class _Dialect(Dialect):
    """Standard SQL. Functions are left as names, so that a later sqlglot cannot change what a stored step means."""

    class Tokenizer(sqlglot.Tokenizer):
        IDENTIFIERS: ClassVar = ['"', "`"]
        KEYWORDS: ClassVar = {**sqlglot.Tokenizer.KEYWORDS, "//": TokenType.DIV, "**": TokenType.CARET}

    class Parser(sqlglot.Parser):
        FUNCTIONS: ClassVar[dict[str, Any]] = {}
        FUNCTION_PARSERS: ClassVar = {
            name: sqlglot.Parser.FUNCTION_PARSERS[name]
            for name in ("CAST", "TRY_CAST", "SAFE_CAST", "EXTRACT", "SUBSTRING", "TRIM", "POSITION")
        }
        NO_PAREN_FUNCTION_PARSERS: ClassVar = {"CASE": sqlglot.Parser.NO_PAREN_FUNCTION_PARSERS["CASE"]}
        EXPONENT: ClassVar = {TokenType.CARET: exp.Pow}
        BITWISE: ClassVar[dict[TokenType, Any]] = {}


_OPERATORS: dict[type, str] = {
    exp.Mul: "*",
    exp.Div: "/",
    exp.IntDiv: "//",
    exp.Mod: "MOD",
    exp.DPipe: "||",
    exp.RegexpLike: "REGEXP_LIKE",
    exp.EQ: "=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.NullSafeEQ: "is",
}
_OPPOSITES: dict[type, str] = {exp.NEQ: "=", exp.NullSafeNEQ: "is"}
_CASTS = {
    **dict.fromkeys(exp.DataType.INTEGER_TYPES, "as integer"),
    **dict.fromkeys(exp.DataType.REAL_TYPES, "as number"),
    **dict.fromkeys(exp.DataType.TEXT_TYPES, "as text"),
    **dict.fromkeys((exp.DataType.Type.TIMESTAMP, exp.DataType.Type.DATETIME), "as time"),
    exp.DataType.Type.DATE: "DATE",
    exp.DataType.Type.BOOLEAN: "as truth",
}
_CHOICES = {"COALESCE": "coalesce", "IFNULL": "coalesce", "NVL": "coalesce", "IF": "case", "IIF": "case"}


def translate(sql: str) -> Node:
    if len(sql) > _LONGEST:
        raise ConfigError(f"it is longer than the limit of {_LONGEST:,} characters")
    too_deep = ConfigError(f"it is nested too deeply, or chains more than {_DEEPEST} operations. Use several steps")
    dialect = _Dialect()
    try:
        trees = dialect.parser().parse_into(exp.Condition, dialect.tokenize(sql), sql)
        if len(trees) != 1 or trees[0] is None:
            raise ConfigError("give exactly one expression")
        if max(node.depth for node in trees[0].walk()) > _DEEPEST:
            raise too_deep
        return _node(trees[0])
    except ParseError as error:
        near = error.errors[0].get("highlight") if error.errors else None
        hint = "Put text in single quotes, and a name that has spaces or is a word of SQL in double quotes"
        raise ConfigError(f"it is not an SQL expression{f' (see {near!r})' if near else ''}. {hint}") from None
    except SqlglotError:
        raise ConfigError("it is not an SQL expression. Is a quote left open?") from None
    except RecursionError:
        raise too_deep from None


def _node(tree: Any) -> Node:
    kind = type(tree)
    if kind in _OPERATORS:
        return call(_OPERATORS[kind], _node(tree.this), _node(tree.expression))
    if kind in _OPPOSITES:
        return call("not", call(_OPPOSITES[kind], _node(tree.this), _node(tree.expression)))
    if kind not in _SYNTAX:
        raise _not_allowed(tree)
    node = _SYNTAX[kind](tree)
    return call("not", node) if tree.args.get("negate") else node


def _not_allowed(tree: Any) -> ConfigError:
    return ConfigError(f"{tree.sql()[:80]!r} is not allowed. {_ROW_LOCAL}")


def _nodes(tree: Any, *names: str) -> list[Node]:
    """Those of these arguments that are given. It may have no others."""
    if any(value for name, value in tree.args.items() if name not in (*names, "negate")):
        raise _not_allowed(tree)
    given = [tree.args[name] for name in names if tree.args.get(name) is not None]
    return [_node(each) for value in given for each in (value if isinstance(value, list) else [value])]


def _constant(value: Any) -> Value:
    return Value(array := pa.array([value]), Value.computed(array, ONE_ROW).kind, constant=True)


def _literal(text: str, *, quoted: bool = False) -> Value:
    if quoted:
        return _constant(text)
    if not re.fullmatch(r"-?\d+", text):
        try:
            return _constant(float(text))
        except ValueError:
            raise ConfigError(f"{text!r} is not a number") from None
    fits = len(text) < 25 and abs(int(text)) < 2**63
    return _constant(int(text)) if fits else Value(pa.array([text]), "number", constant=True)


def _name(tree: Any) -> str:
    """A column's, which has dots if it is a field of a nested column."""
    if isinstance(tree, exp.Identifier):
        return tree.name
    if not isinstance(tree, exp.Column | exp.Dot):
        raise _not_allowed(tree.parent)
    return ".".join(map(_name, tree.parts if isinstance(tree, exp.Column) else (tree.this, tree.expression)))


def _negation(tree: Any) -> Node:
    if isinstance(tree.this, exp.Literal) and not tree.this.is_string:
        return _literal(f"-{tree.this.name}")
    return call("negate", _node(tree.this))


def _power(tree: Any) -> Node:
    if isinstance(tree.this, exp.Neg):  # as in mathematics, -x ^ 2 is negative
        return call("negate", call("POWER", _node(tree.this.this), _node(tree.expression)))
    return call("POWER", _node(tree.this), _node(tree.expression))


def _function(tree: Any) -> Node:
    name, given = tree.name.upper(), list(tree.expressions)
    if name not in OPERATIONS and name not in _CHOICES:
        known = [each for each in (*OPERATIONS, *_CHOICES) if each.isupper()]
        nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
        hint = f"Did you mean {nearest[0]}?" if nearest else _ROW_LOCAL
        raise ConfigError(f"the function {name} is not allowed. {hint}")
    if name in ("DATE_ADD", "DATE_SUB") and len(given) == 2:
        return _sum(given[0], given[1], 1 if name == "DATE_ADD" else -1)
    takes_unit = name in ("DATE_PART", "DATE_TRUNC") or (name in ("DATE_DIFF", "DATEDIFF") and len(given) == 3)
    if takes_unit and given and isinstance(given[0], exp.Column):
        given[0] = exp.Literal.string(given[0].name)
    if name in _CHOICES:
        fits = len(given) == 3 if _CHOICES[name] == "case" else bool(given)
    else:
        fits = OPERATIONS[name].takes(len(given))
    if not fits:
        raise ConfigError(f"{name} does not take {len(given)} argument{'' if len(given) == 1 else 's'}")
    return call(_CHOICES.get(name, name), *map(_node, given))


def _sum(left: Any, right: Any, sign: int) -> Node:
    if sign > 0 and isinstance(left, exp.Interval):
        left, right = right, left
    if isinstance(right, exp.Interval) and (unit := _unit(right)) in MONTHS_IN:
        return call("ADD_MONTHS", _node(left), call("*", _node(right.this), _constant(sign * MONTHS_IN[unit])))
    return call("+" if sign > 0 else "-", _node(left), _node(right))


def _unit(interval: Any) -> str:
    if not isinstance(interval.args.get("unit"), exp.Var):
        raise ConfigError("an interval is one number and one unit, as in INTERVAL 3 DAY")
    return unit_named(interval.text("unit"), UNITS)


def _interval(tree: Any) -> Node:
    if (unit := _unit(tree)) in MONTHS_IN:
        raise ConfigError(f"{unit}s differ in length, so they can only be added to a date or taken from one")
    return call("interval", call("*", _node(tree.this), _constant(SECONDS_IN[unit])))


def _cast(tree: Any) -> Node:
    target = tree.to.this
    if target not in _CASTS or tree.args.get("format") or tree.args.get("default"):
        raise ConfigError("CAST takes one of the types INTEGER, DOUBLE, DECIMAL, TEXT, BOOLEAN, DATE and TIMESTAMP")
    node = call(_CASTS[target], _node(tree.this))
    if target == exp.DataType.Type.DECIMAL and len(tree.to.expressions) == 2:
        node = call("ROUND", node, _literal(tree.to.expressions[1].name))
    return call("try", node) if isinstance(tree, exp.TryCast) else node


def _case(tree: Any) -> Node:
    nodes = []
    for branch in tree.args["ifs"]:
        condition = _node(branch.this)
        nodes += [call("=", _node(tree.this), condition) if tree.this else condition, _node(branch.args["true"])]
    return call("case", *nodes, _node(tree.args.get("default") or exp.Null()))


def _is(tree: Any) -> Node:
    if isinstance(tree.expression, exp.Null):
        return call("is null", _node(tree.this))
    if not isinstance(tree.expression, exp.Boolean):
        raise ConfigError("IS takes NULL, TRUE, FALSE or DISTINCT FROM")
    return call("is", call("as truth", _node(tree.this)), _node(tree.expression))


def _in(tree: Any) -> Node:
    if not tree.expressions:
        raise ConfigError(f"IN takes a list of values in brackets. {_ROW_LOCAL}")
    return call("in", *_nodes(tree, "this", "expressions"))


def _like(tree: Any, *escape: Node) -> Node:
    if not isinstance(tree, exp.Like | exp.ILike):
        raise _not_allowed(tree.parent)
    return call(tree.key, *_nodes(tree, "this", "expression"), *escape)


def _escaped_like(tree: Any) -> Node:
    node = _like(tree.this, _node(tree.expression))
    return call("not", node) if tree.this.args.get("negate") else node


def _trim(tree: Any) -> Node:
    name = {"LEADING": "LTRIM", "TRAILING": "RTRIM"}.get(tree.args.get("position"), "TRIM")
    return call(name, *map(_node, filter(None, (tree.this, tree.expression))))


def _checked(name: str, arguments: list[Node]) -> Node:
    if not OPERATIONS[name].takes(len(arguments)):
        raise ConfigError(f"{name} lacks an argument")
    return call(name, *arguments)


_SYNTAX: dict[type, Callable[[Any], Node]] = {
    exp.Column: _name,
    exp.Dot: _name,
    exp.Literal: lambda tree: _literal(tree.name, quoted=tree.is_string),
    exp.Boolean: lambda tree: _constant(tree.this),
    exp.Null: lambda tree: _constant(None),
    exp.Paren: lambda tree: _node(tree.this),
    exp.Neg: _negation,
    exp.Pow: _power,
    exp.Add: lambda tree: _sum(tree.this, tree.expression, 1),
    exp.Sub: lambda tree: _sum(tree.this, tree.expression, -1),
    exp.Not: lambda tree: call("not", _node(tree.this)),
    exp.And: lambda tree: call("and", *map(_node, tree.flatten())),
    exp.Or: lambda tree: call("or", *map(_node, tree.flatten())),
    exp.Is: _is,
    exp.In: _in,
    exp.Between: lambda tree: call("between", *_nodes(tree, "this", "low", "high")),
    exp.Like: _like,
    exp.ILike: _like,
    exp.Escape: _escaped_like,
    exp.Case: _case,
    exp.Cast: _cast,
    exp.TryCast: _cast,
    exp.Interval: _interval,
    exp.Extract: lambda tree: call("DATE_PART", _constant(tree.this.name), _node(tree.expression)),
    exp.Substring: lambda tree: _checked("SUBSTRING", _nodes(tree, "this", "start", "length")),
    exp.StrPosition: lambda tree: _checked("STRPOS", _nodes(tree, "this", "substr")),
    exp.Trim: _trim,
    exp.Anonymous: _function,
}
