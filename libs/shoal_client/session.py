"""The client for srun and salloc, which also passes on input, signals and windows.

It holds what must outlast a restart of the submit service: the latest checkpoint, the piece of
input that the nodes have yet to take, and the status of salloc's command.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import posix
import select
import time

import shoal_client as wire
from shoal_client import Conversation, pack, unpack, write_all

_STDIN, _TUNNELS = range(2)
_PIECE_BYTES = 256 << 10
_ENDING = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP, _signal.SIGQUIT)
_PASSED_ON = (*_ENDING, _signal.SIGUSR1, _signal.SIGUSR2, _signal.SIGALRM)
_X11_PORT = 6000
_STANDARD = {b"/dev/stdin": 0, b"/dev/stdout": 1, b"/dev/stderr": 2}
_FILE_TYPE, _PLAIN_FILE = 0o170000, 0o100000


class Session(Conversation):
    def __init__(self, command: str, socket: str) -> None:
        super().__init__(command, socket)
        self._connection: _socket.socket | None = None
        self._outbox: list[bytes] = []
        self._sending = False
        self._streams = {0: 0, 1: 1, 2: 2, 4: 2}  # Where input comes from, and each part goes.
        self._opened: dict[bytes, int] = {}
        self._wanted: dict[int, int] = {}  # The number of the piece to read next, by lane.
        self._pieces: dict[int, tuple[int, bytes]] = {}
        self._tunnels: dict[int, _socket.socket] = {}
        self._known_tunnels: set[int] = set()
        self._dead_tunnels = b""
        self._display = b""
        self._cooked: list[object] | None = None
        self._child, self._child_status = 0, b""
        self._interrupts: list[float] = []
        for number in _PASSED_ON:
            if _signal.getsignal(number) != _signal.SIG_IGN or number != _signal.SIGHUP:  # nohup
                _signal.signal(number, self._on_signal)
        _signal.signal(_signal.SIGWINCH, self._tell_size)
        _signal.signal(_signal.SIGCHLD, self._on_child)

    def run(self) -> int:
        try:
            return super().run()
        finally:
            self._restore_terminal()

    def send(self, connection: _socket.socket, data: bytes) -> None:
        """Signal handlers send too, and must not break into a frame."""
        self._outbox.append(data)
        while self._outbox and not self._sending:
            self._sending = True
            try:
                super().send(connection, self._outbox.pop(0))
            finally:
                self._sending = False

    def _tell(self, kind: bytes, payload: bytes) -> bool:
        try:
            if self._connection:
                self.send(self._connection, wire.frame(kind, payload))
        except OSError:
            return False
        return self._connection is not None

    def converse(self, connection: _socket.socket) -> int:
        self._wanted.clear()
        self._outbox.clear()
        try:
            return super().converse(connection)
        finally:
            self._connection = None

    def greet(self, connection: _socket.socket) -> None:
        self._connection = connection
        self._tell_size()  # First, so that a terminal on the node starts at the right size.
        super().greet(connection)
        if self._child_status:
            self._tell(wire.CHILD, self._child_status)

    def _on_signal(self, number: int, _frame: object) -> None:
        if self._child and number in (_signal.SIGINT, _signal.SIGQUIT):
            return  # The terminal has sent it to salloc's command too.
        told, now = self._tell(wire.SIGNAL, b"%d" % number), time.monotonic()
        if number in _ENDING:
            self._interrupts = [now, *(at for at in self._interrupts if at > now - 2)]
            # Leaving ends the step too, so there is a way out even if nothing answers.
            if not told or len(self._interrupts) > 3:
                self._restore_terminal()
                posix._exit(128 + number)

    def _tell_size(self, *_: object) -> None:
        for descriptor in list(filter(posix.isatty, (0, 1, 2)))[:1]:
            size = posix.get_terminal_size(descriptor)
            self._tell(wire.SIZE, size.lines.to_bytes(2, "big") + size.columns.to_bytes(2, "big"))

    def _on_child(self, *_: object) -> None:
        if (
            self._child
            and not self._child_status
            and (ended := posix.waitpid(self._child, posix.WNOHANG))[0]
        ):
            self._child_status = b"%d" % posix.waitstatus_to_exitcode(ended[1])
            self._tell(wire.CHILD, self._child_status)

    def receive(self, connection: _socket.socket) -> bytes:
        while self._wanted:
            tunnels = {
                each.fileno(): key
                for key, each in self._tunnels.items()
                if _TUNNELS in self._wanted
            }
            source = self._streams[0]
            in_background = _STDIN in self._wanted and _is_in_background(source)
            stdin = [source] if _STDIN in self._wanted and not in_background else []
            pause_s = (
                0
                if self._dead_tunnels and _TUNNELS in self._wanted
                else 0.5
                if in_background
                else None
            )
            ready = select.select([connection.fileno(), *stdin, *tunnels], [], [], pause_s)[0]
            if source in ready:
                self._read_stdin()
            if _TUNNELS in self._wanted:
                self._read_tunnels([tunnels[fd] for fd in ready if fd in tunnels])
            if connection.fileno() in ready:
                break
        return super().receive(connection)

    def _read_stdin(self) -> None:
        try:
            self._offer(_STDIN, posix.read(self._streams[0], _PIECE_BYTES))
        except BlockingIOError:
            pass
        except OSError:
            self._offer(_STDIN, b"")

    def _read_tunnels(self, ready: list[int]) -> None:
        packed, self._dead_tunnels = self._dead_tunnels, b""
        for key in ready[:8]:
            try:
                data = self._tunnels[key].recv(_PIECE_BYTES)
            except OSError:
                data = b""
            if not data:
                self._tunnels.pop(key).close()
            packed += pack(key, data)
        if packed:
            self._offer(_TUNNELS, packed)

    def _offer(self, lane: int, data: bytes) -> None:
        number = self._wanted.pop(lane)
        self._pieces[lane] = number, data
        self._tell(wire.INPUT, b"%d %d " % (lane, number) + data)

    def obey(self, connection: _socket.socket, kind: bytes, payload: bytes) -> None:
        if kind == wire.BUNDLE:
            self._unbundle(connection, payload)
        elif kind == wire.WANT:
            lane, number = map(int, payload.split())
            self._wanted[lane] = number
            if (held := self._pieces.get(lane)) and held[0] == number:
                self._offer(lane, held[1])
        elif kind == wire.RAW:
            self._make_raw()
        elif kind == wire.DISPLAY:
            self._display = payload
        elif kind == wire.RUN:
            self._start_child(*(part.split(b"\0") for _, part in unpack(payload)))
        elif kind == wire.KILL:
            if self._child and not self._child_status:
                posix.kill(self._child, int(payload))
        else:
            super().obey(connection, kind, payload)

    def use_file(self, kind: bytes, payload: bytes) -> bytes:
        if kind != wire.REDIRECT:
            return super().use_file(kind, payload)
        number, _, path = payload.partition(b"\0")
        if payload not in self._opened:
            self._opened[payload] = _open_if_local(path, writing=number != b"0")
        if self._opened[payload] < 0:
            return b""
        self._streams[int(number)] = self._opened[payload]
        return b"1"

    def _unbundle(self, connection: _socket.socket, payload: bytes) -> None:
        """Output comes with its checkpoint, so that neither is ever had without the other."""
        for part, data in unpack(payload):
            if part == 0:
                super().obey(connection, wire.CHECKPOINT, data)
            elif part == 3:
                for key, piece in unpack(data):
                    self._write_tunnel(key, piece)
            else:
                is_raw = self._cooked and part != 1
                write_all(self._streams[part], data.replace(b"\n", b"\r\n") if is_raw else data)
        self._tell(wire.WRITTEN, b"")

    def _write_tunnel(self, key: int, data: bytes) -> None:
        try:
            if data and key not in self._known_tunnels:
                self._known_tunnels.add(key)
                self._tunnels[key] = self._open_display()
            if data and key in self._tunnels:
                self._tunnels[key].sendall(data, _socket.MSG_NOSIGNAL)
                return
        except OSError:
            self._dead_tunnels += pack(key, b"")
        if tunnel := self._tunnels.pop(key, None):
            tunnel.close()

    def _open_display(self) -> _socket.socket:
        host, _, number = self._display.decode().rpartition(":")
        is_local = host in ("", "unix")
        server = _socket.socket(_socket.AF_UNIX if is_local else _socket.AF_INET)
        server.connect(f"/tmp/.X11-unix/X{number}" if is_local else (host, _X11_PORT + int(number)))
        return server

    def _make_raw(self) -> None:
        import termios

        if self._cooked or not posix.isatty(0):
            return
        self._cooked = termios.tcgetattr(0)
        _, _, control, _, input_speed, output_speed, keys = termios.tcgetattr(0)
        keys[termios.VMIN], keys[termios.VTIME] = 1, 0
        control = control & ~(termios.CSIZE | termios.PARENB) | termios.CS8
        termios.tcsetattr(0, termios.TCSADRAIN, [0, 0, control, 0, input_speed, output_speed, keys])

    def _restore_terminal(self) -> None:
        if self._cooked:
            import termios

            try:
                termios.tcsetattr(0, termios.TCSADRAIN, self._cooked)  # type: ignore[arg-type]
            except termios.error:  # The terminal has been closed.
                return

    def _start_child(self, argv: list[bytes], variables: list[bytes], folder: list[bytes]) -> None:
        if self._child:
            return
        if not (pid := posix.fork()):
            import os

            try:
                _signal.signal(_signal.SIGXFSZ, _signal.SIG_DFL)  # Python ignores it.
                os.chdir(folder[0])
                os.execvpe(argv[0], argv, dict(entry.split(b"=", 1) for entry in variables))
            except OSError:
                write_all(
                    2, b'salloc: error: _fork_command: Unable to find command "%s"\n' % argv[0]
                )
            finally:
                posix._exit(1)
        self._child = pid
        self._on_child()


def _open_if_local(path: bytes, writing: bool) -> int:
    """A pipe, a device or one of this process's descriptors, none of which a node could open."""
    if path in _STANDARD:
        return _STANDARD[path]
    folder, _, name = path.rpartition(b"/")
    if folder in (b"/dev/fd", b"/proc/self/fd") and name.isdigit():
        return posix.dup(int(name))
    if not posix.access(path, posix.F_OK) or posix.stat(path).st_mode & _FILE_TYPE == _PLAIN_FILE:
        return -1
    return posix.open(path, posix.O_WRONLY if writing else posix.O_RDONLY)


def _is_in_background(terminal: int) -> bool:
    """Reading the terminal from there would stop this process."""
    try:
        return posix.tcgetpgrp(terminal) != posix.getpgrp()
    except OSError:
        return False
