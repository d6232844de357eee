import errno
import logging
import resource

import pytest

from bids_app.running import logs
from tests.datasets import make_dataset, morphoflow, t1w_name


def test_the_time_left_leaves_out_the_start_up(monkeypatch, caplog):
    clock = iter([60, 62, 64, 66])
    monkeypatch.setattr(logs.time, "monotonic", lambda: next(clock))
    monkeypatch.setattr(logs._Stderr, "last_line", 0)
    monkeypatch.setattr(logs.log, "handlers", [])
    with caplog.at_level(logging.INFO, "bids_app"), logs.progress("Scans", 10) as advance:
        for _ in range(4):
            advance()
    assert (caplog.messages[0], caplog.messages[-1]) == ("Scans: 1 of 10", "Scans: 4 of 10, about 0:00:12 left")


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.ENOMEM, "Cannot allocate memory")])
def test_running_out_of_memory_names_the_option_and_is_worth_retrying(caplog, error):
    def command():
        raise error

    assert logs.exit_status(command) == 75
    assert "--mem-mb" in caplog.text and "Traceback" not in caplog.text


def test_a_library_that_finds_no_room_is_told_as_memory_too(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (250 * 2**20,) * 2)

    bids = make_dataset(tmp_path / "bids", {t1w_name("01"): None})
    run = morphoflow(bids, tmp_path / "out", "participant", "--nprocs", 1, preexec_fn=limit, timeout=120)
    assert (run.returncode, "--mem-mb" in run.stderr, "Traceback" in run.stderr) == (75, True, False)


def test_a_path_that_is_too_long_gets_a_remedy(tmp_path, caplog):
    assert logs.exit_status((tmp_path / ("x" * 300)).mkdir) == 74
    assert "xxx" in caplog.text and "shorter" in caplog.text
