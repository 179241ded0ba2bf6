"""The calls in a formula: `s(...)`, `C(...)`, `offset(...)`, `I(...)` and functions of columns.

Python's parser reads each call in its masked form. Nothing is run as Python.
"""

import ast
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeVar

from commoncurve.errors import CommonCurveError, nearest
from commoncurve.model.formula import curves
from commoncurve.model.formula.expression import FUNCTIONS, columns_of, evaluate, is_condition
from commoncurve.model.formula.masking import Masked, Word
from commoncurve.model.formula.syntax import Expression, Grouping, Joint, Smooth, Variable
from commoncurve.model.terms import JOINT_TERMS

T = TypeVar("T")
MAX_CALL_TOKENS = 300
MAX_DF = 1000
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"}
_COMPARISONS = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
# Python's words have the precedence that R gives the symbols, which is below that of comparisons.
_LOGIC = {"&": " and ", "|": " or ", "!": " not "}
_TRUTHS = {"True": 1.0, "TRUE": 1.0, "False": 0.0, "FALSE": 0.0}

_FUNCTION_ADVICE = {
    **dict.fromkeys(("ti", "t2"), "Write te(a, b), and test_surface() for its interaction."),
    **dict.fromkeys(("factor", "as.factor"), "Write C(x) for a factor."),
    "ordered": "Write C(x, levels=['low', 'high']) to give a factor's order.",
    **dict.fromkeys(("qcut", "ntile", "cut2"), "Write cut(x, 4) for quartiles."),
    **dict.fromkeys(("bs", "cr"), "Write s(w) for a curve, or ns(x, df=4) for a fixed spline."),
    "rcs": "Write s(w, knots=4) for a restricted cubic spline.",
    **{f"np.{name}": f"Write {name}(x)." for name in FUNCTIONS},
    **dict.fromkeys(("relevel", "Treatment"), "Write C(x, ref='a') to choose the baseline."),
    "poly": "Write x + I(x^2), or s(w, basis='polynomial', degree=2) for the curve.",
    **dict.fromkeys(("Surv", "cbind"), "It can only be the whole of the response."),
    "strata": "Each site has a baseline hazard of its own, so give the strata as site=.",
    "cluster": "Give the column as cluster=.",
    "frailty": "Write (1 | g) for a frailty, or give site= for a baseline hazard each.",
    "tt": "Cut each row's follow-up into rows of Surv(start, stop, event).",
    "surv": "Write Surv(time, event), with a capital.",
    "pspline": "Write s(w) for a spline.",
    "c": "Write C(x) for a factor, and a pair with no c, as in range=(18, 80).",
    "Q": "Put the column's name in backticks.",
}


@dataclass(frozen=True)
class Offset:
    """An `offset(...)` term."""

    variable: Variable


def parse_call(masked: Masked, call: str) -> Variable | Smooth | Joint | Offset:
    """Read one call in masked text, from its name to its closing parenthesis."""
    return _parsed(masked, call, Call.read)


def parse_outcomes(masked: Masked, call: str) -> dict[str, Any]:
    """Read `Surv(...)` or `cbind(...)`, as the fields of a `Formula` that it fills."""
    return _parsed(masked, call, Call.outcomes)


def _parsed(masked: Masked, call: str, read: Callable[["Call"], T]) -> T:
    if len(re.findall(r"_\d+|\*\*|\S", call)) > MAX_CALL_TOKENS:
        raise CommonCurveError(
            f"{masked.spell(call)[:30]}...) has more than {MAX_CALL_TOKENS} names, numbers and "
            "symbols. Compute it as a column of the data."
        )
    try:
        return read(Call(masked, call))
    except CommonCurveError as error:
        raise CommonCurveError(f"In {masked.spell(call)}: {error}") from None


def _as_term(variable: Variable) -> Variable:
    """A condition is a factor. What a bare column is, the data will say."""
    return replace(variable, factor=is_condition(variable.expression))


class Call:
    """A masked call, and the same as Python's `source`."""

    def __init__(self, masked: Masked, call: str) -> None:
        self.masked, self.call = masked, call
        self.source = re.sub(r"&|\||!(?!=)", lambda found: _LOGIC[found[0]], call)

    def tree(self, outer: int = 0) -> ast.Call:
        """Parse the call. Its first `outer` functions are known to be in their place."""
        functions = [self.masked.word(name).text for name in re.findall(r"(_\d+)\(", self.call)]
        for name in functions[outer:]:
            if name in _FUNCTION_ADVICE:
                raise CommonCurveError(f"{name}() is not supported. {_FUNCTION_ADVICE[name]}")
        try:
            node = ast.parse(self.source, mode="eval").body
        except (SyntaxError, MemoryError):  # The second is Python's word for too deep a nesting.
            node = None
        if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name):
            raise CommonCurveError(
                "an operator, comma or value is missing or out of place. "
                "A column's name that holds spaces or symbols goes in backticks."
            )
        return node

    def read(self) -> Variable | Smooth | Joint | Offset:
        """The term that this call makes: a curve, a surface, a factor, an offset or a number."""
        node = self.tree()
        match self.token(node.func).text:
            case "s":
                return curves.smooth(self, node)
            case function if function in JOINT_TERMS:
                return curves.joint(self, function, node)
            case "C":
                return self.factor(node)
            case "cut" | "scale":
                return self.derived(node)
            case "ns":
                return self.natural(node)
            case "site_mean":
                return self.variable(self.only_argument(node), self.label(node))
            case "offset":
                return Offset(self.variable(self.only_argument(node), self.label(node)))
        return _as_term(self.variable(node, self.label(node)))

    def outcomes(self) -> dict[str, Any]:
        """The fields of a `Formula` that `Surv(...)` or `cbind(...)` fills."""
        node = self.tree(outer=1)
        keywords = self.keywords(node)
        if self.token(node.func).text == "cbind":
            if len(node.args) != 2 or keywords:
                raise CommonCurveError("write cbind(events, non_events), with two counts.")
            events, non_events = (self.variable(count, self.label(count)) for count in node.args)
            return {"response": events, "non_events": non_events}
        if "type" in keywords and self.label(keywords["type"])[1:-1] in ("right", "counting"):
            del keywords["type"]
        found: dict[str, Any] = {}
        if (other := keywords.pop("competing", None)) is not None:
            named_none = self.label(other) in ("False", "FALSE")
            found["other"] = False if named_none else self.variable(other, self.label(other))
        named = [keywords.pop(name) for name in ("time", "time2", "event") if name in keywords]
        if keywords or len(given := [*node.args, *named]) not in (2, 3):
            raise CommonCurveError(
                "write Surv(time, event), or Surv(start, stop, event) for late entry. Times may "
                "be censored only on the right."
            )
        times = [self.variable(time, self.label(time)) for time in given[:-1]]
        found.update(zip(("start", "stop")[-len(times) :], times, strict=True))
        return found | {"response": self.labelled(given[-1])}

    def labelled(self, node: ast.expr) -> Variable:
        """A bare column or `C(...)` as labels, or else arithmetic."""
        if isinstance(node, ast.Call) and self.token(node.func).text == "C":
            return self.factor(node)
        variable = self.variable(node, self.label(node))
        return replace(variable, factor=isinstance(node, ast.Name))

    def token(self, node: ast.expr) -> Word:
        """The word that a leaf stands for, or a blank one for any other node."""
        return self.masked.word(node.id if isinstance(node, ast.Name) else "")

    def label(self, node: ast.expr) -> str:
        piece = self.source[node.col_offset : node.end_col_offset]
        for symbol, word in _LOGIC.items():
            piece = piece.replace(word.strip(), symbol)
        return self.masked.spell(piece)

    def keywords(self, node: ast.Call) -> dict[str, ast.expr]:
        found = {}
        for keyword in node.keywords:
            name = self.masked.word(keyword.arg).text if keyword.arg else "^"
            if name in found:
                raise CommonCurveError(f"{name}= is given twice.")
            found[name] = keyword.value
        return found

    def only_argument(self, node: ast.Call) -> ast.expr:
        if len(node.args) != 1 or node.keywords:
            advice = " Write == to compare." if node.keywords else ""
            raise CommonCurveError(f"{self.token(node.func).text}() takes one argument.{advice}")
        return node.args[0]

    def expression(self, node: ast.expr) -> Expression:
        """The syntax tree as nested tuples: an operator, then its operands."""
        kind, text = self.token(node)
        if kind in ("name", "quoted"):
            return text
        if kind == "number":
            return float(text)
        match node:
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return (_OPERATORS[type(operator)], self.expression(left), self.expression(right))
            case ast.UnaryOp(ast.USub(), operand):
                return ("negate", self.expression(operand))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.expression(operand)
            case ast.UnaryOp(ast.Not(), operand):
                return ("!", self.expression(operand))
            case ast.BoolOp(operator, operands):
                symbol = "&" if isinstance(operator, ast.And) else "|"
                return reduce(lambda a, b: (symbol, a, b), map(self.expression, operands))
            case ast.Compare(left, operators, rights):
                links = map(self.comparison, [left, *rights], operators, rights)
                return reduce(lambda a, b: ("&", a, b), links)
            case ast.Call(ast.Name() as function):
                name = self.token(function).text
                if name in ("s", "C", "offset", "site_mean", "cut", "scale", "ns", *JOINT_TERMS):
                    raise CommonCurveError(f"{name}() cannot stand inside another call.")
                if name != "I" and name not in FUNCTIONS:
                    raise CommonCurveError(
                        f"{name}() is not a function of formulas, which have s, te, C, I, cut, "
                        f"scale, offset, {', '.join(FUNCTIONS)}."
                        + nearest(name, ("s", "I", "offset", *FUNCTIONS))
                    )
                inner = self.expression(self.only_argument(node))
                return inner if name == "I" else (name, inner)
        raise CommonCurveError(
            f"{self.label(node)} is not arithmetic on columns. "
            "A column's name goes bare or in backticks."
        )

    def comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Expression:
        symbol = _COMPARISONS[type(operator)]
        column, level = sorted(map(self.token, (left, right)), key=lambda word: word.kind == "text")
        if level.kind != "text":
            return (symbol, self.compared(left), self.compared(right))
        if column.kind not in ("name", "quoted") or symbol not in ("==", "!="):
            raise CommonCurveError("text can only be compared with a column, by == or !=.")
        equal = ("is", column.text, level.text[1:-1])
        return equal if symbol == "==" else ("!", equal)

    def compared(self, node: ast.expr) -> Expression:
        kind, text = self.token(node)
        return _TRUTHS[text] if kind == "name" and text in _TRUTHS else self.expression(node)

    def variable(self, node: ast.expr, label: str) -> Variable:
        expression = self.expression(node)
        if not columns_of(expression):
            raise CommonCurveError("no column is named. A name made of digits goes in backticks.")
        return Variable(label, expression, columns_of(expression))

    def factor(self, node: ast.Call) -> Variable:
        """`C(x)`, with any `ref=` or `levels=`."""
        keywords = self.keywords(node)
        kind, column = self.token(node.args[0]) if len(node.args) == 1 else ("", "")
        if kind not in ("name", "quoted") or keywords.keys() - {"ref", "levels"}:
            raise CommonCurveError(
                "write C(x), C(x, ref='a') or C(x, levels=['a', 'b']), where x is a column."
            )
        ref = self.level(keywords["ref"]) if "ref" in keywords else None
        levels = tuple(map(self.level, self.listed(keywords.get("levels")) or ()))
        if "levels" in keywords and not 1 < len({*levels}) == len(levels):
            raise CommonCurveError("levels= takes two or more different values, in brackets.")
        return Variable(f"C({column})", column, (column,), factor=True, ref=ref, levels=levels)

    def derived(self, node: ast.Call) -> Variable:
        """`scale(x)`, or `cut(x, 4)` or `cut(x, [18.5, 25])` with any `right=`."""
        if self.token(node.func).text == "scale":
            return replace(self.variable(self.only_argument(node), self.label(node)), scaled=True)
        keywords = self.keywords(node)
        right = self.truth("right", keywords.pop("right")) if "right" in keywords else True
        if len(node.args) != 2 or keywords:
            raise CommonCurveError(
                "write cut(x, 4) for quartiles, or cut(x, [18.5, 25]) for groups between edges."
            )
        count, edges = self.count_or_values("cut()", node.args[1], 2, 1)
        asked = Grouping(count, edges, right)
        return replace(self.variable(node.args[0], self.label(node)), cut=asked)

    def natural(self, node: ast.Call) -> Variable:
        """`ns(x, df=4)`, or `ns(x, 4)`."""
        keywords = self.keywords(node)
        given = [*node.args[1:], *keywords.values()]
        if not node.args or len(given) != 1 or keywords.keys() - {"df"}:
            raise CommonCurveError("write ns(x, df=4), with the number of its columns.")
        if (df := self.number("df", given[0])) not in range(1, MAX_DF + 1):
            raise CommonCurveError(f"df must be a whole number from 1 to {MAX_DF:,}.")
        return replace(self.variable(node.args[0], self.label(node)), df=int(df))

    def truth(self, name: str, node: ast.expr) -> bool:
        if (text := self.label(node)) not in _TRUTHS:
            raise CommonCurveError(f"{name} must be True or False, not {text}.")
        return bool(_TRUTHS[text])

    def level(self, node: ast.expr) -> str:
        kind, text = self.token(node)
        if kind == "text":
            return text[1:-1]
        signed = isinstance(node, ast.UnaryOp) and self.token(node.operand).kind == "number"
        if kind == "number" or signed or text in ("True", "False"):
            return self.label(node)
        raise CommonCurveError("put the level in quotes, as in ref='a'.")

    def number(self, name: str, node: ast.expr) -> float:
        if self.token(node).kind != "text" and not isinstance(node, ast.Tuple | ast.List):
            expression = self.expression(node)
            if not columns_of(expression) and math.isfinite(value := evaluate(expression, {})):
                return float(value)
        raise CommonCurveError(f"{name}= needs a finite number, not {self.label(node)}.")

    def count_or_values(
        self, name: str, node: ast.expr, least: int, fewest: int
    ) -> tuple[int, tuple[float, ...]]:
        """A count of at `least` so many, or the `fewest` or more values. The other is empty."""
        listed = self.listed(node)
        values = tuple(self.number(name.rstrip("=()"), each) for each in listed or ())
        count = self.number(name.rstrip("=()"), node) if listed is None else len(values)
        first = least if listed is None else fewest
        if count not in range(first, 21) or [*values] != sorted({*values}):
            raise CommonCurveError(
                f"{name} takes a number from {least} to 20, or {fewest} to 20 increasing values "
                "in brackets."
            )
        return 0 if values else int(count), values

    def by(self, node: ast.expr) -> Variable:
        if isinstance(node, ast.Call) and self.token(node.func).text in ("cut", "scale"):
            return self.derived(node)
        by = self.labelled(node)
        return by if isinstance(node, ast.Call) and by.factor else _as_term(by)

    def listed(self, node: ast.expr | None) -> list[ast.expr] | None:
        return node.elts if isinstance(node, ast.Tuple | ast.List) else None
