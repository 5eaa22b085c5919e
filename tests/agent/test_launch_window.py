from shoal_agent.launch_window import LaunchWindow

START = 100


def test_jobs_that_stay_soon_make_room_for_more():
    window = LaunchWindow(2)
    window.begin("first", START)
    window.begin("second", START + 0.005)
    assert (window.room, window.due) == (0, START + 0.01)
    window.expire(window.due)
    assert window.room == 1
    window.expire(window.due)
    assert (window.room, window.due) == (2, None)


def test_among_short_jobs_a_slow_one_is_waited_for():
    window = LaunchWindow(1)
    window.begin("short", START)
    window.end("short", START + 0.002)
    window.begin("slowed", START + 0.002)
    window.expire(START + 0.03)
    assert window.room == 0
    window.expire(START + 0.05)
    assert window.room == 1


def test_the_end_of_a_long_job_does_not_slow_the_next_launches():
    window = LaunchWindow(1)
    window.begin("long", START)
    window.end("long", START + 1)
    window.begin("next", START + 1)
    assert window.due == START + 1 + 0.01
