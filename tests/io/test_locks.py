import errno
import fcntl
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bids_app.io import locks
from bids_app.io.locks import locked

LEASE_SECONDS = 2.0
KILLED_ELSEWHERE = f"""
import errno, fcntl, os, pathlib, socket, sys
from bids_app.io import locks

def no_flock(*_):
    raise OSError(errno.ENOSYS, "")

fcntl.flock, socket.gethostname = no_flock, lambda: "another-node"
locks.LEASE_SECONDS, locks.RENEWAL_SECONDS = {LEASE_SECONDS}, 0.05
with locks.locked(pathlib.Path(sys.argv[1])):
    os._exit(9)
"""


def without_flock(monkeypatch, cause=errno.ENOSYS):
    def refuse(*_):
        raise OSError(cause, os.strerror(cause))

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(locks, "LEASE_SECONDS", LEASE_SECONDS)
    monkeypatch.setattr(locks, "RENEWAL_SECONDS", 0.05)


def most_holders(path, seconds, shared=False):
    inside, counts = [], []

    def hold(wait):
        with locked(path, shared):
            inside.append(None)
            time.sleep(wait)
            counts.append(len(inside))
            inside.pop()

    with ThreadPoolExecutor(2) as pool:
        pool.submit(hold, seconds)
        while not inside and not counts:
            time.sleep(0.01)
        pool.submit(hold, 0).result()
    return max(counts)


@pytest.mark.parametrize(("shared", "holders"), [(False, 1), (True, 2)])
def test_only_readers_share_a_lock(tmp_path, shared, holders):
    assert most_holders(tmp_path / "scan", 0.5, shared) == holders


@pytest.mark.parametrize(("cause", "seconds"), [(errno.ENOSYS, 1.5 * LEASE_SECONDS), (errno.ENOLCK, 0.2)])
def test_without_flock_a_living_holder_keeps_its_lock(tmp_path, monkeypatch, cause, seconds):
    without_flock(monkeypatch, cause)
    assert most_holders(tmp_path / "scan", seconds) == 1


def test_without_flock_the_lock_of_a_job_killed_on_another_host_lapses(tmp_path, monkeypatch):
    assert subprocess.run([sys.executable, "-c", KILLED_ELSEWHERE, tmp_path / "scan"]).returncode == 9
    marker = tmp_path / ".scan.lease.lock"
    assert "another-node" in marker.read_text()
    (tmp_path / ".scan.lock").write_text("4242\nanother-node\n")  # as release 0.2.0 left it
    without_flock(monkeypatch)
    with locked(tmp_path / "scan"):
        assert "another-node" not in marker.read_text()


def test_a_lock_that_datalad_has_saved_is_not_followed(tmp_path):
    (tmp_path / ".scan.lock").symlink_to("annex/object")
    with locked(tmp_path / "scan"):
        assert not (tmp_path / ".scan.lock").is_symlink()
