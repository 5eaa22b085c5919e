"""The tables agree with each other, and with the pages made from them."""

import pytest

from harness.cluster import REPOSITORY
from shoal_cli.reference import pages
from shoal_client import launchers
from shoal_messages.jobs import JobSpec, Resources
from shoal_messages.queries import JobRow
from shoal_submit.catalogue import COMMANDS
from shoal_submit.commands.scontrol.update import JOB_KEYS
from shoal_submit.fields import history, queue


@pytest.mark.parametrize("name", pages())
def test_the_reference_pages_are_current(name):
    assert (REPOSITORY / "docs" / name).read_text() == pages()[name], "run make docs"


def test_every_command_has_a_launcher():
    assert sorted(COMMANDS) == sorted(launchers.COMMANDS)


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_no_option_is_spelt_twice(command):
    names = [name for option in command.options for name in option.names]
    assert len(names) == len(set(names))


def test_fields_ask_only_for_columns_that_exist():
    getters = [getter for f in (*queue.FIELDS, *history.FIELDS) for getter in (f.text, f.step)]
    needed = {name for getter in getters for name in getter.needs}
    assert needed - set(JobRow._fields) == {"style", "cluster", "submit_line"}


def test_scontrol_updates_only_fields_that_exist():
    known = {*JobSpec.__struct_fields__, *Resources.__struct_fields__}
    assert {field for field, _ in JOB_KEYS.values()} - known == {"cpus", "end", "nodes", "throttle"}
