import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal_syntax.hostlist import compress, expand, run_lengths

hosts = st.from_regex(r"(n|gpu-|r[12]n)(0?[0-9]|10[01]?|99)?", fullmatch=True)


@given(st.lists(hosts))
def test_compressing_keeps_every_host_and_the_order(names):
    assert expand(compress(names)) == names


@given(st.text("n12[],- ", max_size=12))
def test_any_text_is_expanded_or_refused(text):
    try:
        names = expand(text)
    except ValueError:
        return
    assert all(name and not set(name) & set("[], ") for name in names)


@pytest.mark.parametrize(
    ("names", "short"),
    [("n9,n10,n11", "n[9-11]"), ("n09,n10", "n[09-10]"), ("n1,n01", "n[1,01]"), ("n1", "n1")],
)
def test_compress(names, short):
    assert compress(names.split(",")) == short


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n[1-999999999]", "at most 262,144"),
        ("a[1-999]b[1-999]c[1-999]", "at most 262,144"),
        ("n[3-1]", "backwards"),
        ("n[1", "unmatched"),
        ("n[a]", "not a number"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        expand(text)


def test_run_lengths():
    assert run_lengths([2, 2, 2, 1]) == "2(x3),1"
