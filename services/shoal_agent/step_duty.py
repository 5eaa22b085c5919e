"""A step's supervisor: it runs the step's tasks on one node, and keeps their output for srun."""

import signal
import socket
import time
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice

from msgspec import Struct

from shoal_agent import environments, programs, spool, tracker
from shoal_agent.cgroups import Cgroup
from shoal_agent.children import Children, Ended
from shoal_agent.display import Display
from shoal_agent.duty import Duty, Kit, new_reactor
from shoal_agent.link import Link, read_instructions
from shoal_agent.meter import Readings, Tally
from shoal_agent.mpi import Wireup, World
from shoal_agent.pipes import READ_BYTES
from shoal_agent.preludes import CannotStart, Environment
from shoal_agent.recipes import Program
from shoal_agent.relay import Relay
from shoal_agent.stdio import Stdio
from shoal_agent.task_epilogs import TaskEpilogs
from shoal_agent.timekeeper import Timekeeper
from shoal_agent.wire import Instruction, LaunchStep, Publish, Receive, Steer, Task
from shoal_config.model import NodeRules
from shoal_messages.jobs import JobState, SignalScope
from shoal_messages.orders import Control
from shoal_messages.requests import Fault, Progress
from shoal_messages.streams import STDIN, TUNNELS, Output, subject
from shoal_messages.usage import Exit, Usage, total, worst
from shoal_syntax.layout import cpus_of_task

_TERMINATE = Control(None, stop=JobState.CANCELLED)
_KILL_NOW = Control(None, stop=JobState.CANCELLED, at_once=True)
_BATCH_TASKS, _BATCH_BYTES = 16, 128 << 10  # Forks cost less when they come together.
_STRAGGLERS_S = 2  # For a filter such as `>(gzip)` to finish what its task gave it.
_DESERTED = "the tasks on another node ended without joining the MPI program"
_OUTCOMES: dict[Fault | None, JobState] = {
    None: JobState.COMPLETED,
    Fault.MEMORY: JobState.OUT_OF_MEMORY,
    Fault.TIME_LIMIT: JobState.TIMEOUT,
    Fault.STOPPED: JobState.CANCELLED,
}


class StepOrder(Struct):
    """From the job's supervisor."""

    launch: LaunchStep
    rules: NodeRules
    cpus: list[int]
    cgroup_parent: str
    forker: int


class StepDuty(Duty):
    def __init__(
        self,
        given: StepOrder,
        children: Children,
        scribe: spool.Scribe,
        listener: socket.socket,
        parent: socket.socket,
    ) -> None:
        launch, reactor = given.launch, new_reactor(children)
        clock, link = Timekeeper(time.monotonic(), given.rules.kill_wait_s), Link(reactor, listener)
        record = spool.Record(launch.checkpoint, Progress(*launch.key))
        super().__init__(
            Kit(reactor, link, children, scribe), record, launch.control, clock, launch.memory_mb
        )
        read_instructions(reactor, parent, link.inbox, on_close=lambda: None)
        self._launch, self._given = launch, given
        self._relay = Relay(reactor, self._publish, launch.node_index, len(launch.nodes))
        self._stdio = Stdio(reactor, launch, self._emit, partial(self._relay.took, STDIN))
        link.on_agent = self._relay.catch_up
        self._relay.on_resize = self._stdio.resize
        self._display: Display | None = None
        self._wireup: Wireup | None = None
        self._ranks: dict[int, int] = {}  # Of the tasks that are running, by process id.
        self._epilogs = TaskEpilogs(children)
        self._tallies = {task.rank: Tally() for task in launch.tasks}
        self._statuses: dict[int, int] = {}
        self._output = Output(launch.node_index)
        self._abandoned = self._paused = False

    def run(self) -> None:
        try:
            self.begin_record()
            self.obey_first_control()
            if not self.clock.ending:
                self._start_tasks()
        except (OSError, CannotStart) as problem:
            self.end(Fault.LAUNCH, str(problem))
            self._abort(str(problem))
        self._relay.on_input = self._feed
        self._relay.greet()
        self.watch_memory()
        self.wait_until(lambda: not (self._ranks or self._epilogs.running))
        self._epilogs.close()
        self.end_if_out_of_memory()
        self.end(None)
        if self._wireup:
            self._wireup.close()
            self._wireup = None
        if not self._launch.spec.streams.terminal:
            give_up = time.monotonic() + _STRAGGLERS_S
            self.wait_until(lambda: not self.children.remain or self.clock.ending, give_up)
        self.clock = Timekeeper(time.monotonic(), kill_wait_s=0, deaf=True)
        self.clock.end(time.monotonic())  # What the tasks left running ends with them.
        self.wait_until(lambda: not self.children.remain)

        used = total(tally.usage(rank, self.progress.node) for rank, tally in self._tallies.items())
        ending = worst(Exit(max(status, 0), max(-status, 0)) for status in self._statuses.values())
        if self.progress.fault is Fault.STOPPED and self._statuses and not ending.failed:
            self.note(fault=None)  # Every task took the signal well.
        self.note(exit=Exit(ending.code, ending.signal, used))
        with suppress(OSError):
            self.save()
        self.link.report(self.progress)
        self._hand_over()
        self.vacate()
        self.link.close()
        self._stdio.close()
        if self._display:
            self._display.close()

    def _start_tasks(self) -> None:
        launch, given, account = self._launch, self._given, self._launch.setting.account
        if given.cgroup_parent:
            self.cgroup = Cgroup(
                given.cgroup_parent,
                f"step-{self.progress.step}",
                memory_mb=launch.memory_mb,
                hidden_devices=launch.hidden_devices,
            )
        self._stdio.open_files()
        if self._stdio.may_share_files:
            all_opened: list[object] = []
            self._relay.gather(b"", all_opened.append)
            self.wait_until(lambda: all_opened or self.clock.ending)
            if self.clock.ending:
                return
        if launch.spec.streams.x11:
            took = partial(self._relay.took, TUNNELS)
            self._display = Display(
                self.reactor,
                launch.node_index,
                account.uid,
                launch.x11_cookie,
                partial(self._emit, 3),
                took,
            )
        if launch.spec.mpi:
            name = f"{self.progress.job}.{self.progress.attempt}.{self.progress.step}"
            world = World(name, launch.nodes, launch.ranks, launch.node_index, account)
            self._wireup = Wireup(
                world, self.reactor, self.children, self._relay.gather, self._abort_for_mpi
            )
            self._relay.on_deserted = partial(self._abort_for_mpi, 0, 1, _DESERTED)
        self._fork_tasks()

    def _fork_tasks(self) -> None:
        launch = self._launch
        common = launch.setting.environment | launch.setting.variables
        size = sum(map(len, (*common.values(), *launch.tasks[0].argv)))
        at_once, numbered = min(_BATCH_BYTES // size + 1, _BATCH_TASKS), enumerate(launch.tasks)
        try:
            while batch := list(islice(numbered, at_once)):
                with ExitStack() as held:
                    self.children.ask_for([self._prepare(*each, common, held) for each in batch])
        finally:
            answers = list(zip(self.children.answers(), launch.tasks, strict=False))
            self._ranks = {pid: task.rank for pid, task in answers if isinstance(pid, int)}
        if errors := [error for error, _ in answers if isinstance(error, OSError)]:
            raise errors[0]

    def _prepare(
        self, local: int, task: Task, common: Environment, held: ExitStack
    ) -> tuple[Program, list[int]]:
        """With its descriptors, which are `held` until it has been asked for."""
        launch, rules, environment = self._launch, self._given.rules, common | task.variables
        cpus = cpus_of_task(launch.spec.cpu_bind, self._given.cpus, local, len(launch.tasks))
        prologs = rules.task_prolog, launch.spec.task_prolog
        if self._display:
            environment[b"DISPLAY"] = self._display.name
        if self._wireup:
            environment |= self._wireup.prepare(task.rank)
        packed = environments.pack(environment)
        program = programs.of_user(task.argv, packed, launch.setting, self.cgroup, cpus, prologs)
        program.terminal = self._stdio.has_terminal(task)
        paths = filter(None, (launch.spec.task_epilog, rules.task_epilog))
        epilogs = [programs.after(program, path) for path in paths]
        descriptors = held.enter_context(self._stdio.connected(task))
        self._epilogs.expect(task.rank, epilogs, stderr=descriptors[2])
        return program, descriptors

    def _hand_over(self) -> None:
        """Waits until srun has written the last of the output, unless srun has gone."""
        relay = self._relay
        for tap in self._stdio.taps:
            while tap.open and not self._abandoned:
                self.wait_until(lambda: self._abandoned or not relay.full)
                if tap.open:
                    tap.read(last=True)
        self._output.rounds = relay.rounds
        self._output.outcome = _OUTCOMES.get(self.progress.fault, JobState.FAILED)
        self.flush()
        self.wait_until(lambda: self._abandoned or (relay.drained and not relay.needed_by_others))

    def _publish(self, direction: str, data: bytes) -> None:
        self.link.send(Publish(subject(self._launch.spec.channel, direction), data))

    def _emit(self, descriptor: int, data: bytes) -> None:
        name = ("stdout", "stderr", "tunnels")[descriptor - 1]
        setattr(self._output, name, held := getattr(self._output, name) + data)
        if len(held) >= READ_BYTES // 2:
            self.flush()

    def flush(self) -> None:
        """Sends what has gathered, and stops reading while srun is too far behind."""
        if self._output != (empty := Output(self._launch.node_index)):
            if not self._abandoned:
                self._relay.send(self._output)
            self._output = empty
        if (full := self._relay.full and not self._abandoned) != self._paused:
            self._paused = full
            for tap in (*self._stdio.taps, *(self._display.taps if self._display else ())):
                tap.switch(on=not full)

    def _feed(self, lane: int, data: bytes) -> None:
        if lane == STDIN:
            self._stdio.feed(data)
        elif self._display:
            self._display.feed(data)

    def _abort(self, message: str) -> None:
        """Ends the step on every node."""
        if not self.clock.ending:
            self.note(aborts=True)
            self.link.report(self.progress)
            self.obey(Steer(_KILL_NOW, message))

    def _abort_for_mpi(self, rank: int, code: int, message: str) -> None:
        if not self.clock.ending:
            self._output.abort_code = code & 0xFF or 1
            self._abort(message)

    def obey(self, instruction: Instruction) -> None:
        if isinstance(instruction, Receive):
            self._relay.receive(instruction.data)
            return
        if isinstance(instruction, Steer):
            self._abandoned |= instruction.control.abandoned
        super().obey(instruction)

    @property
    def spared(self) -> Collection[int]:
        return self._wireup.helper_pids if self._wireup else ()

    def on_exit(self, ended: Ended) -> None:
        pid, status = ended.pid, ended.status
        if pid in self.spared:
            return
        if pid in self._epilogs.running:
            self._epilogs.go_on(self._epilogs.running.pop(pid))
            return
        rank = self._ranks.pop(pid, None)
        self._tallies[self._launch.tasks[0].rank if rank is None else rank].add(ended)
        if rank is None:
            return
        self._stdio.stop_feeding(rank)
        self._epilogs.go_on(rank)
        self._statuses[rank] = status
        if status or len(self._statuses) == 1:  # The first starts the clock of --wait.
            self._output.exits.append((rank, status))
        if status == -signal.SIGKILL:
            self.end_if_out_of_memory()
        if self._wireup and self._wireup.task_ended(rank):
            self._abort_for_mpi(
                rank,
                128 - status if status < 0 else status,
                f"task {rank} ended without MPI_Finalize",
            )
        elif status and self._launch.spec.kill_on_bad_exit and not self.clock.ending:
            self.obey(Steer(_TERMINATE, f"ending the step, because task {rank} failed"))
            self.link.report(self.progress)

    def _trees(self, family: tracker.Family) -> dict[int, list[int]]:
        """Each task's processes. Orphans count as the first task's."""
        trees = {rank: [pid, *tracker.below(family, pid)] for pid, rank in self._ranks.items()}
        others = {*self._ranks, *self._epilogs.running, *self.spared}
        orphans = tracker.below(family, self.children.forker, others)
        trees.setdefault(self._launch.tasks[0].rank, []).extend(orphans)
        return trees

    @property
    def tallies(self) -> Collection[Tally]:
        return self._tallies.values()

    def sample(self, family: tracker.Family, readings: Readings) -> None:
        trees = self._trees(family)
        for rank, tally in self._tallies.items():
            tally.sample(trees.get(rank, ()), readings)

    def under_limit(self, family: tracker.Family) -> Iterable[int]:
        return tracker.below(family, self.children.forker, self.spared)

    def usage_so_far(self, family: tracker.Family) -> Usage | None:
        trees, node = self._trees(family), self.progress.node
        return total(
            tally.usage(rank, node, trees.get(rank, ())) for rank, tally in self._tallies.items()
        )

    def stopping(self, control: Control, why: str) -> None:
        out_of_memory = control.stop is JobState.OUT_OF_MEMORY
        self.end(Fault.MEMORY if out_of_memory else Fault.STOPPED, why)
        if why or self._launch.node_index == 0:
            step = f"STEP {self.progress.job}.{self.progress.step}"
            message = why or self.cancellation_notice(step, control.stop)
            self._emit(2, f"shoal: error: {message}\n".encode())

    def deliver(self, number: int, scope: SignalScope) -> None:
        if number == signal.SIGSTOP:
            self.freeze()
        else:
            self.send_all(number)
