"""Locks between processes, on one node or many, that no killed process can leave behind."""

import errno
import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # Lustre without `flock`, NFS without its daemon, and FUSE
LEASE_SECONDS, RENEWAL_SECONDS = 30.0, 5.0

log = logging.getLogger(__name__)


@contextmanager
def locked(path: Path, shared: bool = False) -> Iterator[None]:
    """Hold the lock on `path`, which is a hidden file beside it. Many readers may hold a `shared` one at once.

    Where the file system has no `flock`, a lease stands in. It is never shared, and lapses when its holder dies.
    """
    lock = path.with_name(f".{path.name}.lock")
    lock.parent.mkdir(parents=True, exist_ok=True)
    if lock.is_symlink():  # DataLad saved it with the results, and its store is read-only
        lock.unlink(missing_ok=True)
    descriptor = os.open(lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        if _flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX, path):
            yield
        else:
            with _lease(path):
                yield
    finally:
        os.close(descriptor)


def _flock(descriptor: int, kind: int, path: Path) -> bool:
    """Wait for the kernel's lock. Returns False if the file system has none."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):  # some file systems say EACCES for a lock that is held
        _explain_the_wait(path)
        fcntl.flock(descriptor, kind)
    except OSError as error:
        if error.errno in NO_FLOCK:
            return False
        raise
    return True


@contextmanager
def _lease(path: Path) -> Iterator[None]:
    from filelock import SoftFileLease, Timeout

    marker = path.with_name(f".{path.name}.lease.lock")
    lease = SoftFileLease(marker, lease_duration=LEASE_SECONDS, heartbeat_interval=RENEWAL_SECONDS)
    try:
        lease.acquire(blocking=False)
    except Timeout:
        _explain_the_wait(path)
        lease.acquire()
    try:
        yield
    finally:
        lease.release()


def _explain_the_wait(path: Path) -> None:
    log.info("Waiting for another run that is at work on %s", path)
