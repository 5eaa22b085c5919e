from msgspec.structs import replace

from harness.simulation import Simulation
from shoal_messages.jobs import JobState
from shoal_messages.orders import Control, Orders
from shoal_messages.requests import Enclosure
from shoal_scheduler.decisions.assignments import assignments
from shoal_scheduler.enclosures import Enclosures


def two_nodes_of_a_job():
    site = Simulation()
    return assignments(site.state, site.state.jobs[site.sbatch("-N2")])


def sent(enclosures, *jobs):
    turn = [("session", Orders(0, assignments=[job])) for job in jobs]
    return [list(orders.payloads.values()) for _, orders in enclosures.added_to(turn)]


def test_a_script_goes_only_to_the_node_that_is_to_run_it():
    (first, second), enclosures = two_nodes_of_a_job(), Enclosures()
    assert sent(enclosures, first) == [[]]
    enclosures.keep(Enclosure(first.script.key, b"script"))
    ending = replace(first, control=Control(None, stop=JobState.CANCELLED))
    assert sent(enclosures, first, second, ending) == [[b"script"], [], []]


def test_a_turn_sends_only_so_much_and_only_so_much_is_kept():
    (job, _), enclosures = two_nodes_of_a_job(), Enclosures()
    enclosures.keep(Enclosure(job.script.key, bytes(64 << 10)))
    assert sum(map(len, sent(enclosures, *[job] * 100))) == 64
    for number in range(128):
        enclosures.keep(Enclosure(str(number), bytes(64 << 10)))
    assert sent(enclosures, job) == [[]]
