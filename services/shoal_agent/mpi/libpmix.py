"""The system's libpmix as a server: the few calls that Shoal needs, by the PMIx standard's ABI."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_size_t, c_uint16, c_uint32
from ctypes import c_void_p as pointer
from itertools import count
from typing import Any, Protocol

_SUCCESS, _NOT_SUPPORTED, _OPERATION_SUCCEEDED = 0, -47, -157
_MODULE_SLOTS = 64  # More than any release has. An empty slot is a service that is not offered.


class Rank(c_uint32):
    pass


# Keys and values. A list among the values is a nested set of attributes.
Attributes = list[tuple[str, "str | c_bool | c_uint16 | c_uint32 | Attributes"]]


class PmixError(Exception):
    pass


class Handlers(Protocol):
    """These are called on libpmix's own thread, while the rank waits."""

    def finalised(self, rank: int) -> None: ...
    def aborted(self, rank: int, code: int) -> None: ...
    def fence(self, data: bytes, done: Callable[[bytes], None]) -> None: ...


class _Proc(ctypes.Structure):
    _fields_ = (("namespace", ctypes.c_char * 256), ("rank", c_uint32))


class _Array(ctypes.Structure):
    _fields_ = (("type", c_uint16), ("size", c_size_t), ("items", pointer))


_TYPE_CODES = {c_bool: 1, bytes: 3, c_uint16: 13, c_uint32: 14, _Array: 39, Rank: 40}
_WILDCARD_RANK = 2**32 - 2
_PROC = POINTER(_Proc)
_Release = CFUNCTYPE(None, pointer)
_FenceDone = CFUNCTYPE(None, c_int, c_char_p, c_size_t, pointer, _Release, pointer)
_OnFinalised = CFUNCTYPE(c_int, _PROC, pointer, pointer, pointer)
_OnAbort = CFUNCTYPE(c_int, _PROC, pointer, c_int, c_char_p, pointer, c_size_t, pointer, pointer)
_OnFence = CFUNCTYPE(
    c_int, _PROC, c_size_t, pointer, c_size_t, pointer, c_size_t, _FenceDone, pointer
)
_Done = CFUNCTYPE(None, c_int, pointer)
_SIGNATURES: dict[str, tuple[Any, Sequence[Any]]] = {
    "PMIx_Error_string": (c_char_p, [c_int]),
    "PMIx_Info_list_start": (pointer, []),
    "PMIx_Info_list_add": (c_int, [pointer, c_char_p, pointer, c_uint16]),
    "PMIx_Info_list_convert": (c_int, [pointer, POINTER(_Array)]),
    "PMIx_Info_list_release": (None, [pointer]),
    "PMIx_server_init": (c_int, [pointer, pointer, c_size_t]),
    "PMIx_server_register_nspace": (c_int, [c_char_p, c_int, pointer, c_size_t, pointer, pointer]),
    "PMIx_server_register_client": (c_int, [_PROC, c_uint32, c_uint32, pointer, pointer, pointer]),
}


class Server:
    """One to a process, and it lasts as long as the process does."""

    def __init__(self, library: str, settings: Attributes, handlers: Handlers) -> None:
        try:
            self._library = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)  # Its plugins need it so.
            for name, (result, arguments) in _SIGNATURES.items():
                function = getattr(self._library, name)
                function.restype, function.argtypes = result, arguments
        except (OSError, AttributeError) as error:
            raise PmixError(f"Open MPI needs libpmix 4.1 or later on each node: {error}") from None
        self._handlers = handlers
        self._size = 0
        self._lent: dict[int, bytes] = {}  # What libpmix has yet to release.
        self._keys = count(1)
        self._release = _Release(self._lent.pop)
        # In the order of pmix_server_module_t, which starts with a hook that is not needed.
        self._hooks = (
            _OnFinalised(self._on_finalised),
            _OnAbort(self._on_abort),
            _OnFence(self._on_fence),
        )
        addresses = (ctypes.cast(hook, pointer) for hook in self._hooks)
        self._module = (pointer * _MODULE_SLOTS)(None, *addresses)
        array = self._array(settings)
        self._call("PMIx_server_init", self._module, array.items, array.size)

    def register(
        self, namespace: str, job: Attributes, size: int, ranks: list[int], uid: int, gid: int
    ) -> None:
        """Describes a program of `size` ranks, and lets the local ones connect."""
        self._size, name, array = size, namespace.encode(), self._array(job)
        self._call(
            "PMIx_server_register_nspace", name, len(ranks), array.items, array.size, None, None
        )
        for rank in ranks:
            self._call("PMIx_server_register_client", _Proc(name, rank), uid, gid, None, None, None)

    def _on_finalised(self, proc: Any, *_: object) -> int:
        self._handlers.finalised(proc[0].rank)
        return _OPERATION_SUCCEEDED

    def _on_abort(self, proc: Any, _object: object, code: int, *rest: Any) -> int:
        self._handlers.aborted(proc[0].rank, code)
        done, context = rest[-2:]
        _Done(done)(_SUCCESS, context)
        return _SUCCESS

    def _on_fence(self, procs: Any, named: int, *rest: Any) -> int:
        address, length, done, context = rest[-4:]
        if named < self._size and procs[0].rank != _WILDCARD_RANK:
            return _NOT_SUPPORTED  # The all-gather cannot leave nodes out.

        def finish(data: bytes) -> None:
            key = next(self._keys)
            self._lent[key] = data
            done(_SUCCESS, data or None, len(data), context, self._release, key)

        self._handlers.fence(ctypes.string_at(address, length), finish)
        return _SUCCESS

    def _array(self, attributes: Attributes) -> _Array:
        """As pmix_info_t, whose layout is left to the library. It is never freed."""
        array, pending = _Array(), self._library.PMIx_Info_list_start()
        for key, given in attributes:
            value = self._array(given) if isinstance(given, list) else given
            raw = value.encode() if isinstance(value, str) else value
            address = raw if isinstance(raw, bytes) else ctypes.byref(raw)
            self._call("PMIx_Info_list_add", pending, key.encode(), address, _TYPE_CODES[type(raw)])
        self._call("PMIx_Info_list_convert", pending, array)
        self._library.PMIx_Info_list_release(pending)
        return array

    def _call(self, name: str, *arguments: object) -> None:
        status = getattr(self._library, name)(*arguments)
        if status not in (_SUCCESS, _OPERATION_SUCCEEDED):
            raise PmixError(f"{name}: {self._library.PMIx_Error_string(status).decode()}")
