"""How numba loops are compiled and cached."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from numba import types
from numba.core.registry import cpu_target

# Kernels allocate nothing, so reference counting (`_nrt`) would only cost time.
_jit: Any = functools.partial(
    cast(Any, numba.njit), nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False
)

helper = _jit(no_cpython_wrapper=True, forceinline=True)


def reads(dtype: Any, ndim: int = 1) -> types.Array:
    """The type of a C-ordered input, which may be read-only."""
    return types.Array(dtype, ndim, "C", readonly=True)


def writes(dtype: Any, ndim: int = 1) -> types.Array:
    """The type of a C-ordered output."""
    return types.Array(dtype, ndim, "C")


@functools.cache
def _build_tag() -> str:
    """What machine code depends on, beyond the file that defines it."""
    digest = hashlib.sha256(repr(cpu_target.target_context.codegen().magic_tuple()).encode())
    for name in ("jit.py", "som/simd.py"):
        digest.update((Path(__file__).parent / name).read_bytes())
    return digest.hexdigest()[:12]


def kernel(*argument_types: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a function for one signature on its first call, and cache it on disk if possible.

    numba numbers a function's cache files without a lock, so two kinds of CPU that start together on a
    shared disk could be handed each other's code. With one signature, and the CPU in the file's name,
    all who write to a file write the same thing.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        name = function.__qualname__

        @functools.cache
        def compiled() -> Callable[..., Any]:
            function.__qualname__ = f"{name}_{_build_tag()}"
            try:
                return _jit(argument_types, cache=True)(function)
            except (RuntimeError, OSError):  # no folder is writable, or the disk is full
                return _jit(argument_types)(function)

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            return compiled()(*arguments)

        return call

    return decorate
