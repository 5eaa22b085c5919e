"""A short storm; and that the checker finds what is planted in its evidence."""

from copy import deepcopy

import pytest

from chaos.checker import violations
from chaos.storm import CLOCKS, Storm
from harness.cluster import needs_root
from harness.site import Site

SOME_FAULTS = [
    "kill scheduler",
    "kill agent",
    "kill postgres",
    "kill submit",
    "pause nats",
    "pause accounting",
    "split the site",
    "fill the disk of agent",
]


def plant_loss(evidence, end):
    evidence.events = [
        e for e in evidence.events if end.job not in (e.get("job"), *e.get("jobs", ()))
    ]
    evidence.marks = [mark for mark in evidence.marks if mark.job != end.job]
    del evidence.sacct[end.job]


def plant_double_start(evidence, end):
    evidence.marks.append(end._replace(what="start", at=end.at + 1e6))


def plant_wrong_status(evidence, end):
    evidence.marks[evidence.marks.index(end)] = end._replace(code=end.code + 1)


def plant_wrong_row(evidence, end):
    evidence.sacct[end.job][-1] = ("FAILED", end.code + 1)


def plant_crowding(evidence, _end):
    evidence.node_cpus = 1


PLANTS = {
    plant_loss: "lost",
    plant_double_start: "double start",
    plant_wrong_status: "wrong status",
    plant_wrong_row: "wrong status",
    plant_crowding: "over-allocated",
}


@needs_root
@pytest.mark.long
def test_a_short_storm_leaves_no_violation_and_planted_ones_are_found(folder):
    with Site(folder, clocks=CLOCKS) as site:
        evidence = Storm(site, seed=1).blow(SOME_FAULTS, longest_s=2)
    assert violations(evidence) == []
    acknowledged = evidence.submissions.values()
    end = next(m for m in evidence.marks if m.what == "end" and m.job in acknowledged)
    for plant, kind in PLANTS.items():
        plant(forged := deepcopy(evidence), end)
        assert {found.partition(":")[0] for found in violations(forged)} == {kind}
