import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal_syntax.constraints import Choice, evaluate
from shoal_syntax.dependencies import (
    Condition,
    Dependency,
    Kind,
    mend_detached_delay,
    parse_dependency,
)
from shoal_syntax.gres import Gres, parse_gres

FEATURES = {"a": 0b0011, "b": 0b0110, "c": 0b1000}

conditions = st.just(Condition(Kind.SINGLETON)) | st.builds(
    Condition,
    st.sampled_from([kind for kind in Kind if kind is not Kind.SINGLETON]),
    st.integers(1, 10**8),
    st.none() | st.integers(0, 999),
    st.integers(0, 999),
    st.just(False),
)
expressions = st.recursive(
    st.sampled_from(list(FEATURES)),
    lambda inner: st.tuples(inner, st.sampled_from("&|"), inner).map(lambda t: f"({''.join(t)})"),
    max_leaves=8,
)


@given(st.lists(conditions, min_size=2, unique=True), st.booleans())
def test_a_printed_dependency_reads_back(parts, any_one):
    dependency = Dependency(tuple(parts), any_one)
    assert parse_dependency(str(dependency)) == dependency


def test_dependency_forms():
    assert str(parse_dependency("afterok:1:2,3")) == "afterok:1,afterok:2,afterok:3"
    assert str(parse_dependency("7")) == "afterany:7"
    assert str(parse_dependency(mend_detached_delay("after:123:+5"))) == "afterany:123+5"


@pytest.mark.parametrize("text", ["afterok:", "afterok", "singleton:1", "after:1,after:2?after:3"])
def test_a_bad_dependency_is_refused(text):
    with pytest.raises(ValueError, match=r"job id|not both"):
        parse_dependency(text)


@given(expressions)
def test_a_constraint_means_what_it_does_in_python(expression):
    assert evaluate(expression, FEATURES.get) == [Choice(eval(expression, dict(FEATURES)))]


@given(st.text("ab&|()[]*2", max_size=10))
def test_any_constraint_is_evaluated_or_refused(text):
    try:
        choices = evaluate(text, lambda _: 1)
    except ValueError:
        return
    assert choices


def test_brackets_and_counts():
    assert evaluate("a|b&c", FEATURES.get) == [Choice(0)]
    assert evaluate("[a|b]", FEATURES.get) == [Choice(0b0011), Choice(0b0110)]
    assert evaluate("[a*2&c*1]", FEATURES.get) == [Choice(-1, ((0b0011, 2), (0b1000, 1)))]
    with pytest.raises(ValueError, match="nest"):
        evaluate("(" * 5000 + "a", FEATURES.get)


@given(st.builds(Gres, st.just("gpu"), st.sampled_from(["", "a40", "2080ti"]), st.integers(1, 99)))
def test_a_printed_resource_reads_back(gres):
    assert parse_gres(f"{gres},gres/{gres}") == (gres, gres)
