import contextlib
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from commoncurve.errors import CommonCurveError
from commoncurve.model.formula.expression import evaluate
from commoncurve.model.formula.parser import parse_formula, parse_terms
from commoncurve.model.formula.syntax import Smooth, Variable

A, B = np.array([0.5, 2.0, 3.0]), np.array([4.0, 1.5, 2.0])
W = Variable("w", "w", ("w",))


def names(count, joint):
    return joint.join(f"x{i}" for i in range(count))


@pytest.mark.parametrize(
    ("right", "labels"),
    [
        ("1 + a + a", ["a"]),
        ("a:b + c + b:a", ["c", "a:b"]),
        ("a*b", ["a", "b", "a:b"]),
        ("(a + b):c", ["a:c", "b:c"]),
        ("(a + b + c)**2", ["a", "b", "c", "a:b", "a:c", "b:c"]),
        ("sex + w:sex", ["sex", "w:sex"]),
        ("log( a + 1 ) + I(a ** 2) + I(a^2)", ["log(a+1)", "I(a^2)"]),
        ("`a b` + `x~(` + a.b + class + आयु + 年齢", ["a b", "x~(", "a.b", "class", "आयु", "年齢"]),
        ("log(`a b`) + C(in) + `1` + `.`", ["log(a b)", "C(in)", "1", "."]),
        ("s + C\n + log", ["s", "C", "log"]),
    ],
)
def test_terms_expand_as_in_r(right, labels):
    assert [term.label for term in parse_formula(f"y ~ s(w) + {right}").terms] == labels


def test_names_are_not_normalised():
    assert parse_formula("y ~ s(log(µg))").smooths[0].variable.columns == ("µg",)


def test_every_part_of_a_formula_is_found():
    formula = parse_formula("log(y) ~ s(w) + offset(log(n)) + s(log(v), k=8) + C(g, ref=3)")
    assert formula.response == Variable("log(y)", ("log", "y"), ("y",))
    assert formula.smooths == (Smooth(W), Smooth(Variable("log(v)", ("log", "v"), ("v",)), k=8))
    assert formula.offsets == (Variable("offset(log(n))", ("log", "n"), ("n",)),)
    assert formula.terms[0].variables == (Variable("C(g)", "g", ("g",), True, "3"),)


@pytest.mark.parametrize(
    "given",
    [
        {"k": 1000, "penalty": 0, "range": (-1.5, 1e3)},
        {"basis": "sobolev", "order": 3, "k": 30, "penalty": 1e-7},
        {"basis": "periodic", "order": 1, "range": (0, 24)},
        {"basis": "gaussian", "bandwidth": 0.25},
        {"basis": "polynomial", "degree": 10},
    ],
)
def test_smooth_keeps_its_arguments(given):
    arguments = ", ".join(f"{name}={value!r}" for name, value in given.items())
    assert parse_formula(f"y ~ s(w, {arguments})").smooths == (Smooth(W, **given),)


def test_one_ref_holds_wherever_the_factor_appears():
    terms = parse_formula("y ~ s(w) + C(g):x + C(g, ref='a, (b') + C(g)").terms
    assert [term.variables[0].ref for term in terms] == ["a, (b", "a, (b"]


def test_a_change_score_may_be_adjusted_for_its_baseline():
    assert parse_formula("I(post - pre) ~ s(w) + pre").response.columns == ("post", "pre")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I(a + b^2 * 3)", A + B**2 * 3),
        ("I(-a^2)", -(A**2)),
        ("I(a^b^2)", A ** (B**2)),
        ("I(2**-a / b - .5e1)", 2**-A / B - 5),
        ("I(sqrt(abs(a - b)) + exp(a))", np.sqrt(abs(A - B)) + np.exp(A)),
        ("I(log2(a) + log10(b) * log1p(a))", np.log2(A) + np.log10(B) * np.log1p(A)),
    ],
)
def test_arithmetic_has_the_precedence_of_r(text, expected):
    expression = parse_terms(text)[0].variables[0].expression
    np.testing.assert_allclose(evaluate(expression, {"a": A, "b": B}), expected)


@pytest.mark.filterwarnings("error")
def test_undefined_values_pass_silently_and_missing_ones_stay_missing():
    columns = {"a": np.array([0.0, -1.0, np.nan])}
    np.testing.assert_equal(evaluate(("log", "a"), columns), [-np.inf, np.nan, np.nan])
    np.testing.assert_equal(evaluate(("^", "a", 0.0), columns), [1, 1, np.nan])


def test_a_bare_column_is_not_copied():
    assert evaluate("a", {"a": A}) is A


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("s(w)", "one ~"),
        ("y ~ 1", "needs a curve or a term"),
        ("y ~ s(w, by=w)", "cannot also have it"),
        ("y ~ s(w, bs='cr')", "basis="),
        ("y ~ s(w, sp=1)", "penalty="),
        ("y ~ s(w, fx=TRUE)", "penalty=0"),
        ("y ~ s(w, m=2)", "order="),
        ("y ~ s(w, penalti=2)", "Did you mean 'penalty'"),
        ("y ~ s(a, b)", "te(a, b)"),
        ("y ~ ti(a, b)", "te(a, b)"),
        ("y ~ te(a)", "two variables"),
        ("y ~ te(a, b, k=(5, 6, 7))", "one for each variable"),
        ("y ~ te(a, b, by=g)", "no by="),
        ("y ~ te(a, b, basis='gaussian')", "cubic spline"),
        ("y ~ te(a, b, basis=('periodic', None))", "needs range="),
        ("y ~ te(a, b) + s(a)", "twice"),
        ("y ~ te(a, b) + b", "twice"),
        ("y ~ te(a, a)", "twice"),
        ("y ~ te(a, b):g", "interaction"),
        ("y ~ log(te(a, b))", "inside another"),
        ("y ~ s(a, b)", "s(a) + s(b)"),
        ("y ~ s(w) - 1", "intercept='common'"),
        ("y ~ 0 + s(w)", "intercept='common'"),
        ("y ~ s(w) + factor(g)", "C(x)"),
        ("y ~ s(w) + as.factor(g)", "C(x)"),
        ("y ~ s(w) + poly(x, 2)", "I(x^2)"),
        ("y ~ s(w) + x^2", "I(x^2)"),
        ("y ~ s(w) + 1|g", "brackets of its own"),
        ("cbind(a, b, c) ~ s(w)", "two counts"),
        ("y ~ s(w) + cbind(a, b)", "whole of the response"),
        ("Surv(t) ~ s(w)", "Surv(time, event)"),
        ("Surv(t, e, type='left') ~ s(w)", "only on the right"),
        ("Surv(t, e) ~ s(t)", "also on the right"),
        ("Surv(t, e) ~ s(w) + strata(g)", "site="),
        ("y ~ s(w) + .", "sparse="),
        ("y ~ s(w, range=c(18, 80))", "range=(18, 80)"),
        ("y ~ s(w):x", "s(w, by=g)"),
        ("y ~ s(w) + offset(n):x", "offset()"),
        ("y ~ s(w) + blood-pressure", "backticks"),
        ("y ~ s(w) + body mass", "between 'body' and 'mass'"),
        ("y ~ s(w) + a/b", "I(a/b)"),
        ("y ~ s(w) + I(a %% 2)", "cannot use"),
        ("y ~ s(w) + I(a = 1)", "Write =="),
        ("y ~ s(w) + I(a > 'b')", "by == or !="),
        ("y ~ s(w) + I(w == 'b')", "a curve needs numbers"),
        ("y ~ s(month, basis='periodic')", "range=(0, 12) for months"),
        ("y ~ s(w) + ", "missing"),
        ("y ~ s(w", "not closed"),
        ("y ~ s(w) + __import__('os')", "not a function"),
        ("y ~ s(w) + w", "Leave out the linear term"),
        ("y ~ s(w) + w*sex", "sex + w:sex"),
        ("log(y) ~ s(w) + y:x", "also on the right"),
        ("y ~ s(w) + s(w)", "two curves"),
        ("y ~ s(w) + s(log(w), k=5)", "two curves"),
        ("y ~ s(w) + C(g, ref='a') + C(g, ref='b'):x", "two baselines"),
        ("y ~ s(w) + g + C(g)", "both 'g' and C(g)"),
        ("y ~ s(w) + I(`a-b`) + I(a-b)", "Rename"),
        ("y ~ s(w, k=3)", "4 to 1000"),
        ("y ~ s(w, k=5.5)", "whole number"),
        ("y ~ s(w, order=2)", "'sobolev' or 'periodic'"),
        ("y ~ s(w, basis='polynomial', k=5)", "does not go with"),
        ("y ~ s(w, basis='gausian')", "Did you mean 'gaussian'"),
        ("y ~ s(w, basis='gaussian', bandwidth=0)", "above 0"),
        ("y ~ s(w, penalty=-1)", "0 or more"),
        ("y ~ s(w, penalty=1e999)", "finite"),
        ("y ~ s(w, range=(2, 1))", "low and a high"),
        pytest.param("y ~ s(w) + " + names(40, "*"), "1,000 terms", id="product"),
        pytest.param(f"y ~ s(w) + ({names(9, '+')})**9", "1,000 terms", id="power"),
        pytest.param("y ~ s(w) + " + names(11, ":"), "10 variables", id="order"),
        pytest.param("y ~ s(w) + " + names(1001, "+"), "sparse=", id="sum"),
        pytest.param("y ~ s(w) + " + "x" * 50_000, "characters", id="length"),
        pytest.param("y ~ s(w) + " + "(" * 30 + "x" + ")" * 30, "deep", id="nesting"),
        pytest.param("y ~ s(w) + I(" + "-" * 5000 + "x)", "as a column", id="call"),
    ],
)
def test_errors_say_what_to_write(text, advice):
    with pytest.raises(CommonCurveError, match=re.escape(advice)) as caught:
        parse_formula(text)
    assert "\x1b" not in str(caught.value)


def test_the_largest_sum_is_accepted():
    assert len(parse_formula("y ~ s(w) + " + names(999, " + ")).terms) == 999


def test_shared_takes_only_linear_terms():
    assert [term.label for term in parse_terms("a*C(g)")] == ["a", "C(g)", "a:C(g)"]
    with pytest.raises(CommonCurveError, match="linear terms"):
        parse_terms("s(w)")


PARTS = ["a", "b", "1", "2", "'t'", "k=", "ref=", "range=", "()", "s(v)", *"+-*/:^,()[]"]


@settings(max_examples=500, derandomize=True, deadline=None)
@given(
    st.sampled_from(["{}", "(a+b){}", "I({})", "s(v,{})", "C(g,{})"]),
    st.lists(st.sampled_from(PARTS), max_size=6).map(" ".join),
)
def test_any_text_parses_or_raises_our_error(frame, text):
    with contextlib.suppress(CommonCurveError):
        assert parse_formula("y ~ s(w) + " + frame.format(text)).smooths[0] == Smooth(W)
