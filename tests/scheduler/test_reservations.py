import pytest

from harness.simulation import ALICE, BOB, EPOCH, ROOT, Simulation
from shoal_messages.answers import Error

NOW = int(EPOCH)


def reserved(words="", start=NOW, minutes=60):
    site = Simulation()
    site.administer(
        f"add reservation r starttime={start} duration={minutes} nodes=n1 users=alice {words}"
    )
    return site


def update(site, words):
    return site.ask(site.administration(f"modify reservation r {words}"), ROOT).refusals


def test_a_reservation_can_be_moved_only_until_it_starts():
    site = reserved(start=NOW + 60)
    assert not update(site, f"starttime={NOW + 120}")
    site.advance(120)
    assert update(site, f"starttime={NOW + 600}")[0].error is Error.RESERVATION_STARTED
    held = site.state.register.reservations["r"]
    assert (held.start, held.end) == (NOW + 120, NOW + 3720)


@pytest.mark.parametrize(
    ("words", "minutes"),
    [("duration+=30", 90), ("duration-=10", 50), ("duration=40", 40), (f"endtime={NOW + 900}", 15)],
)
def test_an_active_reservation_can_be_extended_or_cut(words, minutes):
    site = reserved()
    site.advance(600)
    assert not update(site, words)
    assert site.state.register.reservations["r"].end == NOW + 60 * minutes


@pytest.mark.parametrize("words", ["duration-=1000", "duration=5", f"endtime={NOW + 599}"])
def test_a_reservation_that_is_cut_to_what_it_has_had_ends(words):
    site = reserved()
    outsider = site.sbatch("-w n1", BOB)
    site.advance(600)
    assert "still to come" in update(site, f"endtime={NOW - 86400}")[0].hint
    assert not update(site, words)
    assert (site.state.register.reservations, site.status(outsider)) == ({}, "RUNNING")


def test_an_extension_may_not_run_into_another_reservation():
    site = reserved()
    site.administer(f"add reservation next starttime={NOW + 4000} duration=9 nodes=n1 users=bob")
    assert update(site, "duration+=30")[0].error is Error.RESERVATION_OVERLAP


def test_users_may_be_given_by_number_and_only_its_own_taken_off():
    site = reserved()
    assert not update(site, f"users+={BOB.uid}")
    assert site.status(site.sbatch("--reservation r", BOB)) == "RUNNING"
    assert update(site, "users-=alcie")[0].hint == "alcie is not among its users"
    assert not update(site, "users-=alice")
    assert site.refusal("--reservation r", ALICE).error is Error.RESERVATION_ACCESS


def test_every_job_that_a_maintenance_holds_up_says_so_while_it_does():
    site = Simulation()
    site.sbatch("-n8 -t 10")
    waiting = [site.sbatch(f"-N2 -t {minutes}") for minutes in (60, 60, 20, 20)]
    usual = ["Resources", *["Priority"] * 3]
    assert [*map(site.status, waiting)] == usual
    words = f"starttime={NOW + 1800} duration=60 nodes=n1 users=root flags=maint"
    site.administer(f"add reservation m {words}")
    maintenance = "ReqNodeNotAvail, Reserved for maintenance"
    assert [*map(site.status, waiting)] == [maintenance] * 2 + ["Priority"] * 2
    assert site.status(site.sbatch("-t 60")) == "Priority"  # The other node would do.
    site.advance(1800)
    assert [*map(site.status, waiting)] == [maintenance] * 4
    site.advance(3600)
    assert [*map(site.status, waiting)] == usual


def test_a_job_that_its_reservation_has_no_room_for_has_no_estimate_and_keeps_no_room():
    site = reserved(minutes=1)
    _, second = site.sbatch("--reservation r -c4"), site.sbatch("--reservation r -c4")
    outsider = site.sbatch("-w n1", BOB)
    assert site.estimates() == {outsider: NOW + 60}
    assert site.refusal("--test-only --reservation r").error is Error.NODE_CONFIG
    site.advance(60)
    assert site.status(second) == "ReservationDeleted"


def test_a_job_is_booked_for_only_what_is_left_of_its_reservation():
    site = reserved()
    first, outsider = site.sbatch("--reservation r -c4 -t 30"), site.sbatch("-w n1 -c4", BOB)
    second = site.sbatch("--reservation r -c4 -t 600")
    assert site.estimates() == {second: NOW + 1800, outsider: NOW + 3600}
    site.advance(1800)
    site.finish(first)
    assert site.job(second).run.terms.minutes == 30
