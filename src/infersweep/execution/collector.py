"""Keeps Python's garbage collector off objects that last as long as the process, and gives freed memory back."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def making_lasting_objects() -> Iterator[None]:
    """For imports and planning. The collector would walk their objects again and again, and once more at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def return_freed_memory() -> None:
    """glibc keeps the memory of large tensors that are gone, which then counts as the process's."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
