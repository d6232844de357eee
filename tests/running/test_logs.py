import errno
import logging

import pytest

from bids_app.running import logs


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
