"""Tells cffi how to compile the placement core. Paths are relative to the repository's root."""

from pathlib import Path

from cffi import FFI

ffi = FFI()
ffi.cdef(Path("csrc/place.h").read_text())
ffi.set_source(
    "shoal_placement._core",
    '#include "internal.h"',
    sources=sorted(str(source) for source in Path("csrc").glob("*.c")),
    include_dirs=["csrc"],
    extra_compile_args=["-std=c11", "-O2", "-flto", "-fvisibility=hidden"],
    extra_link_args=["-O2", "-flto"],
)
