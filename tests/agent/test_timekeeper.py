from shoal_agent.timekeeper import Act, Timekeeper
from shoal_messages.jobs import JobState
from shoal_messages.orders import Control


def acts(clock, count):
    """The next acts, each at the moment that it falls due and not a moment before."""
    found = []
    for _ in range(count):
        due = clock.due
        assert clock.tick(due - 0.001) is None
        found.append((round(due, 3), clock.tick(due)))
    return found


def test_warning_then_term_then_kill_until_all_are_gone():
    clock = Timekeeper(now=0, kill_wait_s=30, overtime_s=60, warning_s=90)
    clock.obey(Control(limit_s=600), now=0)
    assert acts(clock, 4) == [
        (510, Act.WARN),
        (660, Act.TIME_OUT),
        (690, Act.KILL),
        (690.1, Act.KILL),
    ]


def test_time_spent_suspended_does_not_count():
    clock = Timekeeper(now=0, kill_wait_s=30)
    assert clock.obey(Control(600, suspended=True), now=100) is Act.PAUSE
    assert clock.obey(Control(600, suspended=True), now=200) is None
    assert clock.due is None
    assert clock.obey(Control(600), now=1100) is Act.CONTINUE
    assert acts(clock, 1) == [(1600, Act.TIME_OUT)]


def test_a_longer_limit_earns_a_new_warning():
    clock = Timekeeper(now=0, kill_wait_s=30, warning_s=60)
    clock.obey(Control(120), now=0)
    assert acts(clock, 1) == [(60, Act.WARN)]
    clock.obey(Control(600), now=70)
    assert acts(clock, 2) == [(540, Act.WARN), (600, Act.TIME_OUT)]


def test_being_told_again_to_stop_does_not_put_off_the_kill():
    clock, stop = Timekeeper(now=0, kill_wait_s=30), Control(None, stop=JobState.CANCELLED)
    assert [clock.obey(stop, now) for now in (5, 20)] == [Act.STOP, None]
    assert acts(clock, 1) == [(35, Act.KILL)]
