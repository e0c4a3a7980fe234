"""Leases that keep timed work apart, across every infersweep process on a host.

They are `flock` locks, which the kernel frees when the holder dies. `flock` is used directly because the host lease
must be shareable.
"""

import errno
import fcntl
import itertools
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from infersweep.errors import InputError
from infersweep.execution import events
from infersweep.outputs.files import slug

_POLL_S = 0.05
_POLLS_BETWEEN_NOTICES = 20


@contextmanager
def whole_host() -> Iterator[None]:
    """For timing on the CPU: no other lease is held meanwhile."""
    with _one_of(["host"], fcntl.LOCK_EX, "this host"):
        yield


@contextmanager
def shared_host() -> Iterator[None]:
    """For heavy work that is not timed on the CPU: it waits for CPU timing, and CPU timing waits for it."""
    with _one_of(["host"], fcntl.LOCK_SH, "this host"):
        yield


@contextmanager
def one_device(identities: Sequence[str]) -> Iterator[int]:
    """Waits for any one of the devices, and gives its position in the list."""
    with _one_of(identities, fcntl.LOCK_EX, "a GPU") as position, shared_host():
        yield position


@contextmanager
def one_writer(path: Path) -> Iterator[None]:
    """A lock in the output folder, which holds between hosts where the file system has locks."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as lock:
        with _where_locks_exist():
            if not _try_lock(lock.fileno()):
                events.notify(f"{events.channel.job} waits for the same job of an earlier run, which is still working.")
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield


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


def is_claimed(output_dir: Path) -> bool:
    with suppress(OSError), (output_dir / ".lock").open() as lock:
        return not _try_lock(lock.fileno(), fcntl.LOCK_SH)
    return False


@contextmanager
def _one_of(names: Sequence[str], mode: int, what: str) -> Iterator[int]:
    paths = [_lock_file(name) for name in names]
    announced: set[str] = set()
    for polls in itertools.count(1):
        for position, path in enumerate(paths):
            with open(_open(path)) as lock:
                if _try_lock(lock.fileno(), mode):
                    with _signed(path):
                        yield position
                    return
        if polls % _POLLS_BETWEEN_NOTICES == 0:
            for holder in {holder for path in paths for holder in _other_runs_holding(path)} - announced:
                events.notify(f"Waiting for {what}, which is leased to {holder}.")
                announced.add(holder)
        time.sleep(_POLL_S)


@contextmanager
def _signed(lock: Path) -> Iterator[None]:
    """Leaves a note of who holds the lock. The note is locked too, which tells it from one that a kill left behind."""
    with ExitStack() as stack:
        with suppress(OSError):  # A full /tmp must not cost the lease.
            path = lock.with_name(f"{lock.name}.{secrets.token_hex(8)}")
            note = stack.enter_context(path.open("xb", buffering=0))
            stack.callback(path.unlink, missing_ok=True)
            fcntl.flock(note, fcntl.LOCK_EX)
            holder = f"{events.channel.job} of {psutil.Process().username()} (process {os.getpid()}, in {Path.cwd()})"
            note.write(os.fsencode(f"{_this_run()}\n{holder}"))
        yield


def _other_runs_holding(lock: Path) -> Iterator[str]:
    for path in lock.parent.glob(f"{lock.name}.*"):
        with suppress(OSError), os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as note:
            run, _, holder = os.fsdecode(note.read(2048) or b"").partition("\n")
            if holder and _try_lock(note.fileno(), fcntl.LOCK_SH):
                path.unlink()
            elif holder and run != _this_run():
                yield holder


def _this_run() -> str:
    return str(events.channel.folder or os.getpid())


@contextmanager
def _where_locks_exist() -> Iterator[None]:
    """Lustre without its flock option has none, nor has NFS without a lock manager."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise


def _try_lock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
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
