"""SyntaxGym's formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstwords import InputError
from firstwords.evaluation.suites.formulas import Formula, Reference

VALUES = {Reference("1", "a"): 3.0, Reference("np 2", "no-gap"): 5.0, Reference("*", "b"): 11.0}
# Each is a formula's text, and its value.
atoms = st.sampled_from([(str(each), value) for each, value in VALUES.items()] + [("2.5", 2.5)])


def combined(parts):
    def join(a, b, symbol, brackets):
        value = {"+": a[1] + b[1], "-": a[1] - b[1], "*": a[1] * b[1]}[symbol]
        return f"{brackets[0]}{a[0]} {symbol} {b[0]}{brackets[1]}", value

    negated = parts.map(lambda part: (f"-{part[0]}", -part[1]))
    return negated | st.builds(
        join, parts, parts, st.sampled_from("+-*"), st.sampled_from(["()", "[]"])
    )


def value_of(text):
    return Formula.parse(text, "It")(VALUES)


@given(st.recursive(atoms, combined, max_leaves=8))
def test_a_formula_has_the_value_of_the_tree_that_it_was_written_from(tree):
    assert value_of(f"{tree[0]} + (1;%a%)") == pytest.approx(tree[1] + 3)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(*;%b%) - (1;%a%) - 1", 7),
        ("(*;%b%) - (1;%a%) * 2", 5),
        ("[(*;%b%) + (1;%a%)] / 2", 7),
        ("( 1 ; %a% ) + 1 > 3.5", True),
        ("(1;%a%) < 3.0000001", False),
        ("(1;%a%) = 3.0009", True),
        ("(1;%a%) = 3.002", False),
        ("(1;%a%) > 0 | 1 > 0 & 0 > 1", False),  # from the left, as in SyntaxGym
        ("(1;%a%) > 0 | [1 > 0 & 0 > 1]", True),
    ],
)
def test_precedence_and_tolerances(text, value):
    assert value_of(text) == value


def test_it_works_on_all_items_at_once():
    formula = Formula.parse("[(1;%a%) > 1] & [(1;%a%) < 3]", "It")
    assert formula({Reference("1", "a"): np.arange(4.0)}).tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').getcwd()", "expected a number, or a region"),
        ("(1;a) - (1;b)", r"a region such as \(3;%gap%\)"),
        ("[(1;%a%) - 1", "at its end, expected ]"),
        ("(1;%a%) (1;%b%)", "expected an operator"),
        ("(1;%a%) & (1;%b%)", "& needs comparisons"),
        ("(1;%a%) < 2 < 3", "< needs numbers"),
        ("(1;%a%) / (1 - 1)", "other than 0"),
        ("1 / (1;%a%)", "other than 0"),
        ("1 + 1", "names no region"),
        ("(1;%a%) + 1e999", "expected a number"),
        ("(" * 500 + "(1;%a%)" + ")" * 500, "nested over 30 deep"),
        ("(1;%a%)+" * 2000, "over 10,000 characters"),
    ],
)
def test_a_wrong_formula_is_refused_with_the_place(text, message):
    with pytest.raises(InputError, match=message):
        value_of(text)


@given(st.text("()[];%*/+-<>=&|1a. ", max_size=30))
def test_any_text_is_parsed_or_refused(text):
    try:
        formula = Formula.parse(f"(1;%a%) {text}", "It")
    except InputError:
        return
    assert np.isfinite(formula(dict.fromkeys(formula.references, 1.0)))
