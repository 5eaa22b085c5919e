import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal_syntax.jobids import JobRef, parse_job_ref, split_job_refs
from shoal_syntax.tasks import TaskSet, parse_array

spans = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 30), st.integers(1, 5)), min_size=1)


def both(triples):
    text = ",".join(f"{first}-{first + length}:{step}" for first, length, step in triples)
    indexes = {i for first, length, step in triples for i in range(first, first + length + 1, step)}
    return parse_array(text)[0], indexes


@given(spans)
def test_a_task_set_holds_what_was_typed_and_reads_back(triples):
    tasks, indexes = both(triples)
    assert list(tasks) == sorted(indexes)
    assert (len(tasks), tasks.first, tasks.last) == (len(indexes), min(indexes), max(indexes))
    assert list(TaskSet.parse(str(tasks))) == list(TaskSet.parse(tasks.listed())) == list(tasks)


@given(spans, spans)
def test_set_algebra_agrees_with_pythons(left, right):
    (a, a_indexes), (b, b_indexes) = both(left), both(right)
    assert list(a & b) == sorted(a_indexes & b_indexes)
    assert list(a - b) == sorted(a_indexes - b_indexes)
    assert list(a - TaskSet.of(b.first)) == sorted(a_indexes - {b.first})


def test_a_million_tasks_are_a_few_spans():
    tasks, throttle = parse_array("0-999999:3,1000001%5")
    assert (str(tasks - TaskSet.parse("0-30")), throttle) == ("33-999999:3,1000001", 5)


@pytest.mark.parametrize("text", ["", "5-1", "1-5:0", "1,,2", "-3", "1%x", "0-4000001", "１"])  # noqa: RUF001
def test_a_bad_array_is_refused(text):
    with pytest.raises(ValueError, match=r"index|number"):
        parse_array(text)


def test_job_ids():
    words = split_job_refs("7,8_3 9_[1,4-6%2],10_*,11.batch")
    assert list(map(parse_job_ref, words)) == [
        JobRef(7),
        JobRef(8, "3"),
        JobRef(9, "1,4-6"),
        JobRef(10),
        JobRef(11, step="batch"),
    ]
