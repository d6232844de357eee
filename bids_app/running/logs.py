"""What the user sees: log lines, progress, and the exit status.

Every module logs to `logging.getLogger(__name__)`. Standard error gets plain lines, and on a terminal also a bar.
"""

import errno
import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from bids_app.errors import MorphoflowError
from bids_app.running.resources import memory_faults

EXIT_INTERRUPTED = 128 + signal.SIGINT
EXIT_IO_ERROR, EXIT_TRY_AGAIN = 74, 75  # BIDS execution specification
MEMORY_REMEDY = "Give the run more memory, or set --mem-mb to what it really has, so that fewer tasks run at once."
PLAIN_PROGRESS_SECONDS = 10
TIMED_ITEMS = 4  # fewer say little of the time left

Said = list[tuple[int, str]]  # the level and the text of each line

log = logging.getLogger("bids_app")


class _Stderr(logging.Handler):
    """A log handler that looks up `sys.stderr` for each line, because Rich replaces it to print above its bar."""

    last_line = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        _Stderr.last_line = time.monotonic()
        level = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        print(f"{time.strftime('%H:%M:%S')} {level}{self.format(record)}", file=sys.stderr, flush=True)


def start_logging() -> None:
    if not log.handlers:
        log.addHandler(_Stderr())
        log.setLevel(logging.INFO)


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.said: Said = []

    def emit(self, record: logging.LogRecord) -> None:
        self.said.append((record.levelno, self.format(record)))


@contextmanager
def collected_warnings() -> Iterator[Said]:
    """Also keep the warnings and errors that are logged meanwhile, for another process to repeat."""
    log.addHandler(collector := _Collector())
    try:
        yield collector.said
    finally:
        log.removeHandler(collector)


def repeat_warnings(said: Said) -> None:
    for level, text in said:
        log.log(level, "%s", text)


def exit_status(command: Callable[[], None]) -> int:
    """Run a command with logging on, and turn the faults that a user can mend into a message and a status."""
    start_logging()
    try:
        with memory_faults():
            command()
    except (MorphoflowError, OSError, MemoryError) as error:
        log.error("%s", describe(error))
        return exit_code(error)
    except KeyboardInterrupt:
        log.error("Interrupted. Finished results are kept: run the same command to go on.")
        return EXIT_INTERRUPTED
    return 0


def describe(error: BaseException) -> str:
    """Return the cause in a user's words, where we have them."""
    if _out_of_memory(error):
        return f"Out of memory. {MEMORY_REMEDY}"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{error}. Free some space, then run the same command again."
    if isinstance(error, OSError) and error.errno == errno.ENAMETOOLONG:
        return f"{error}. Use shorter names or labels, or a folder nearer to the root."
    if isinstance(error, MorphoflowError | OSError):
        return str(error)
    return f"Unexpected {type(error).__name__}: {error}"


def _out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)


def exit_code(error: BaseException) -> int:
    if _out_of_memory(error):
        return EXIT_TRY_AGAIN
    return EXIT_IO_ERROR if isinstance(error, OSError) else getattr(error, "exit_code", MorphoflowError.exit_code)


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Show progress through `total` items, with the time left. Call what this yields after each item."""
    if not sys.stderr.isatty():
        yield _plain_progress(title, total)
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, speed_estimate_period=600) as bar:
        task = bar.add_task(title, total=total)
        yield lambda: bar.advance(task)


def _plain_progress(title: str, total: int) -> Callable[[], None]:
    """Return a callback that logs progress after a silence. The first item bears the start-up, so it is not timed."""
    done, first = 0, 0.0

    def advance() -> None:
        nonlocal done, first
        done, now = done + 1, time.monotonic()
        first = first or now
        if now - _Stderr.last_line >= PLAIN_PROGRESS_SECONDS and done < total:
            left = timedelta(seconds=round((now - first) * (total - done) / max(done - 1, 1)))
            log.info("%s: %d of %d%s", title, done, total, f", about {left} left" if done >= TIMED_ITEMS else "")

    return advance
