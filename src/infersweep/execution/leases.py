"""Leases that keep timed work apart, across every infersweep process on a host.

They are `flock` locks, which the kernel frees when the holder dies. `flock` is used directly because the host lease
must be shareable.
"""

import errno
import fcntl
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from infersweep.errors import InputError
from infersweep.outputs.files import slug


def whole_host() -> AbstractContextManager[None]:
    """For timing on the CPU: no other lease is held meanwhile."""
    return _held(_lock_file("host"), fcntl.LOCK_EX)


def shared_host() -> AbstractContextManager[None]:
    """For heavy work that is not timed on the CPU: it waits for CPU timing, and CPU timing waits for it."""
    return _held(_lock_file("host"), fcntl.LOCK_SH)


@contextmanager
def one_device(identities: Sequence[str]) -> Iterator[int]:
    """Waits for any one of the devices, and gives its position in the list."""
    while True:
        for position, identity in enumerate(identities):
            with open(_open(_lock_file(identity))) as lock:
                if _try_lock(lock.fileno()):
                    with shared_host():
                        yield position
                    return
        time.sleep(0.1)


@contextmanager
def one_writer(path: Path) -> Iterator[None]:
    """A lock in the output folder, which holds between hosts where the file system has locks."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as lock:
        with _where_locks_exist():
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def _where_locks_exist() -> Iterator[None]:
    """Lustre without its flock option has none, nor has NFS without a lock manager."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise


def claim_output(output_dir: Path) -> int:
    """Holds the output folder until this process ends or closes the returned descriptor."""
    try:
        output_dir.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(output_dir / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise InputError(f"output_dir: cannot write to {output_dir}: {error.strerror}.") from None
    with _where_locks_exist():
        if not _try_lock(descriptor):
            os.close(descriptor)
            raise InputError(f"Another run is using {output_dir}. Wait for it, or choose another output_dir.")
    return descriptor


@contextmanager
def _held(path: Path, mode: int) -> Iterator[None]:
    descriptor = _open(path)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _lock_file(name: str) -> Path:
    # Not TMPDIR: schedulers give each job its own, and these locks must be the same for all.
    folder = Path(os.environ.get("INFERSWEEP_LOCK_DIR", "/tmp/infersweep-leases"))
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder / f"{slug(name)}.lock"


def _open(path: Path) -> int:
    """Another user may own the file, and Linux refuses O_CREAT on such a file in a sticky folder."""
    with suppress(FileExistsError):
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(descriptor, 0o644)
        return descriptor
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
