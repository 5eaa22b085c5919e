"""The real scheduler on a fake clock, with its invariants checked after every turn."""

import shlex
import tempfile
from collections import Counter
from itertools import count
from pathlib import Path

import msgspec

from shoal_config.reader import load
from shoal_messages import events as e
from shoal_messages import requests as r
from shoal_messages.jobs import JobState, PayloadRef, User
from shoal_messages.usage import Exit
from shoal_placement import booked_nodes, booked_start
from shoal_scheduler.decisions.core import Scheduler
from shoal_scheduler.decisions.pacing import USUAL
from shoal_state import State, replay
from shoal_submit import job_spec
from shoal_submit.commands.sbatch import SBATCH
from shoal_submit.filters import parse_refs

EPOCH = 1_800_000_000.0
ROOT, ALICE, BOB = r.Caller(0, "root"), r.Caller(1000, "alice", ("staff",)), r.Caller(1001, "bob")
SMALL = """
DefMemPerCPU=100
NodeName=n[1-2] CPUs=4 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES MaxTime=1-0 DefaultTime=60
"""


def config_from(text):
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(text)
        file.flush()
        return load(Path(file.name))


def jobs(*ids):
    return r.Selection(refs=parse_refs(",".join(map(str, ids))))


def host(boot_id="first"):
    return e.Host(boot_id, "host", "arch", "system", "0", 0, 0)


class Simulation:
    def __init__(self, conf=SMALL, pace=USUAL):
        self.config, self.now, self.log, self._pace = config_from(conf), EPOCH, [], pace
        self._ids = count()
        self.restart()
        self.turn(lambda: self.scheduler.register(list(self.state.nodes), host()))

    def restart(self):
        self.state = self.replayed()
        self.scheduler = Scheduler(self.state, "head", lambda: self.config, self._pace)
        self.turn(lambda: self.scheduler.take_office(self.config))

    def replayed(self):
        state = State()
        for message in self.log:
            replay(state, msgspec.json.decode(message, type=e.Turn))
        state.take_changes()
        return state

    def one_turn(self, work=lambda: None):
        """The result of `work` and the events. The scheduler may be left with more to do."""
        self.scheduler.begin_turn(self.now)
        result = work()
        events = [event for group in self.scheduler.finish_turn() for event in group]
        self.log.append(msgspec.json.encode(e.Turn(e.FORMAT_VERSION, "", self.now, events)))
        self._check_nothing_is_held_twice()
        return result, events

    @property
    def is_busy(self):
        return self.scheduler.next_due == self.now

    def turn(self, work=lambda: None):
        result, _ = self.one_turn(work)
        while self.is_busy:
            self.one_turn()
        return result

    def advance(self, seconds):
        end = self.now + seconds
        while (due := self.scheduler.next_due) and due <= end:
            self.now = max(due, self.now)
            self.turn()
        self.now = end
        self.turn()

    def request(self, action, caller=ALICE):
        return r.Request(f"r{next(self._ids)}", self.now + r.PATIENCE_S, caller, action)

    def ask(self, action, caller=ALICE):
        return self.turn(lambda: self.scheduler.decide(self.request(action, caller)))

    def submission(self, options="", caller=ALICE):
        values = job_spec.merged([SBATCH.parse(shlex.split(options))[0]])
        values["dependency"] = job_spec.dependency_from(values.get("dependency", ""), print)
        values |= {
            key: int(EPOCH + int(values[key])) for key in values.keys() & {"begin", "deadline"}
        }
        spec = job_spec.spec_from(
            values,
            name="job",
            user=User(caller.uid, caller.uid, caller.name, caller.name),
            payload=PayloadRef(1, "payload"),
            resources=job_spec.resources_from(values, print),
            submit_dir="/home",
        )
        return r.Submit(spec, values.get("array", ""), "hold" in values, "test_only" in values)

    def sbatch(self, options="", caller=ALICE):
        """--begin and --deadline are in seconds from the epoch."""
        answer = self.ask(self.submission(options, caller), caller)
        assert not answer.refusals, answer.refusals
        return answer.job

    def refusal(self, options, caller=ALICE):
        before = self.state.next_job_id
        [refusal] = self.ask(self.submission(options, caller), caller).refusals
        assert self.state.next_job_id == before
        return refusal

    def job(self, id, task=None):
        return self.state.jobs[id if task is None else self.state.arrays[id].ids.job_of(task)]

    def status(self, id, task=None):
        """A waiting job's reason, or any other job's state."""
        job = self.job(id, task)
        return job.reason_code if job.state is JobState.PENDING else job.state.value

    def nodes(self, id):
        return self.job(id).run.nodelist

    def report(self, job, node, **news):
        self.turn(lambda: self.scheduler.hear(r.Progress(job.id, job.attempt, node, **news)))

    def finish(self, id, task=None, code=0):
        """The script exits, and every node is vacated."""
        job = self.job(id, task)
        for node in list(job.run.occupied):
            self.report(job, node, ended_at=self.now, exit=Exit(code), vacated=True)

    def hear_of_ends(self, jobs):
        for job in jobs:
            ended = {"ended_at": self.now, "exit": Exit(), "vacated": True}
            for node in list(job.run.occupied):
                self.scheduler.hear(r.Progress(job.id, job.attempt, node, **ended))

    def finish_together(self, jobs):
        self.turn(lambda: self.hear_of_ends(jobs))

    def administration(self, command):
        """As in `add user alice,bob account=lab maxjobs=3`."""
        verb, kind, *words = command.split()
        names = tuple(name for word in words if "=" not in word for name in word.split(","))
        settings = dict(word.split("=", 1) for word in words if "=" in word)
        accounts = tuple(filter(None, [settings.pop("account", "")]))
        return r.Administer(verb, kind, names, accounts, settings)

    def administer(self, *commands):
        for command in commands:
            answer = self.ask(self.administration(command), ROOT)
            assert answer.lines, answer

    def _ask_of_plan(self, action):
        answer = self.ask(action)
        return self.ask(action) if answer.pending else answer

    def plan(self):
        answer = self._ask_of_plan(r.Estimate(self.now))
        return {job: (start, nodes) for job, start, nodes in answer.estimates}

    def bookings(self):
        """Each waiting job's latest start and nodes, whether or not a plan has been finished."""
        planner, names = self.scheduler._waiting.planner, self.scheduler._books.inventory.names
        entries = (entry for job in self.state.jobs for entry in planner.queue.entries_of(job))
        booked = {each.job: each.bookings[0] for each in entries if each.bookings}
        return {
            job: (booked_start(each), ",".join(names[node] for node in booked_nodes(each)))
            for job, each in booked.items()
        }

    def estimates(self):
        return {job: start for job, (start, _) in self.plan().items()}

    def explanation(self, id, tasks=""):
        return self._ask_of_plan(r.Explain(self.now, id, tasks))

    def why(self, id, tasks=""):
        return self.explanation(id, tasks).lines

    def events(self, kind):
        turns = (msgspec.json.decode(message, type=e.Turn) for message in self.log)
        return [event for turn in turns for event in turn.events if isinstance(event, kind)]

    def _check_nothing_is_held_twice(self):
        state, licences = self.state, Counter()
        for name, node in state.nodes.items():
            built, shares = state.config.groups_by_node[name], node.shares.values()
            gpus = [index for share in shares for index in share.gpu_indexes]
            using = [s for job, s in node.shares.items() if not state.jobs[job].run.lends_cpus]
            own_cpus = sum(share.cpus for share in using if not share.shared)
            assert own_cpus + max((s.cpus for s in shares if s.shared), default=0) <= built.cpus
            assert sum(share.memory_mb for share in shares) <= built.memory_mb
            assert len(gpus) == len(set(gpus)) <= built.gpus
        for job in state.jobs.values():
            if job.run and job.run.occupied:
                licences.update({each.name: each.count for each in job.run.spec.resources.licenses})
        assert all(licences[each.name] <= each.count for each in state.config.licenses)
