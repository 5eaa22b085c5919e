"""A supervisor's records and scripts, which share files."""

import os
import resource
import signal
from pathlib import Path

import pytest

from shoal_agent import environments, spool
from shoal_agent.preludes import CannotStart
from shoal_agent.wire import frame
from shoal_messages.events import Checkpoint
from shoal_messages.requests import Progress

SCRIPT = b"#!/bin/sh\ntrue\n"


@pytest.fixture
def scribe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spool.enter(tmp_path)
    return spool.Scribe()


def record(job, **news):
    return spool.Record(Checkpoint(), Progress(job, 0, "n1", **news))


def key(job):
    return record(job).progress.key


def script(scribe, job, content=SCRIPT, uid=None):
    return Path(os.fsdecode(scribe.write_script(key(job), content, uid or os.getuid(), 0)))


def test_each_attempt_has_its_own_latest_record_until_it_is_forgotten(scribe):
    for job in range(1, 501):
        scribe.begin(record(job))
        scribe.save(record(job, vacated=True))
    scribe.begin(record(501))
    assert 1 < len({each.stat().st_ino for each in Path("attempts").iterdir()}) < 5
    for job in range(1, 500):
        spool.forget(key(job))
    kept = sorted(spool.records(), key=lambda each: each.progress.job)
    assert kept == [record(500, vacated=True), record(501)]


def test_a_record_is_made_when_the_one_before_has_gone(scribe):
    scribe.begin(record(1))
    spool.forget(key(1))
    scribe.begin(record(2))
    assert spool.records() == [record(2)]


def test_an_attempt_cannot_begin_twice(scribe):
    scribe.begin(record(1))
    scribe.begin(record(2))
    for other in (scribe, spool.Scribe()):
        with pytest.raises(FileExistsError):
            other.begin(record(1, detail="again"))
        other.save(record(1, detail="again"))
    assert spool.record_of(key(1)) == record(1)


def test_a_write_that_fails_half_way_harms_no_record_before_it_or_after(scribe):
    scribe.begin(record(1))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(frame(record(1))) + 10, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            scribe.begin(record(2))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    scribe.save(record(2, vacated=True))
    scribe.begin(record(3))
    assert [spool.record_of(key(job)) for job in (1, 2, 3)] == [record(1), None, record(3)]


def test_room_for_an_attempts_result_is_taken_before_it_begins(scribe):
    for job in range(1, 100):
        scribe.begin(record(job))
        file = Path(f"attempts/{job}.0.n1.-1")
        before = file.stat()
        scribe.save(result := record(job, vacated=True, detail="x" * 2000, epilog_error="x" * 2000))
        assert before.st_size == file.stat().st_size <= 512 * before.st_blocks
        assert spool.record_of(key(job)) == result


def test_the_same_script_is_not_written_again(scribe):
    first, second = script(scribe, 1), script(scribe, 2)
    assert first.samefile(second)
    spool.forget(key(1))
    assert second.read_bytes() == SCRIPT
    for job, other in enumerate((SCRIPT + b"\n", SCRIPT[:-1], SCRIPT.replace(b"tr", b"gl")), 3):
        assert script(scribe, job, other).read_bytes() == other


def test_what_a_job_does_to_its_script_reaches_no_other_job(scribe):
    (first := script(scribe, 1)).chmod(0o700)
    first.write_bytes(SCRIPT.upper())
    first.chmod(0o500)
    second = script(scribe, 2)
    assert second.read_bytes() == SCRIPT
    second.chmod(0o555)
    third = script(scribe, 3)
    assert third.stat().st_mode & 0o777 == 0o500
    assert not script(scribe, 4, uid=os.getuid() + 1).samefile(third)


def test_a_nul_cannot_make_a_variable_of_its_own():
    variables = {b"EMPTY": b"", b"SUM": b"1+1=2\n"}
    assert environments.pack(variables) == b"EMPTY=\0SUM=1+1=2\n\0"
    with pytest.raises(CannotStart, match="NUL"):
        environments.pack({b"SLURM_JOB_NAME": b"x\0LD_PRELOAD=mine.so"})
