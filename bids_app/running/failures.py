"""What went wrong in a run that went on."""

import logging

from bids_app.errors import MorphoflowError
from bids_app.running.logs import describe, exit_code

log = logging.getLogger(__name__)


class Failures:
    def __init__(self) -> None:
        self._causes: list[tuple[str, str, int]] = []

    def add(self, name: str, error: BaseException, quietly: bool = False) -> None:
        """Note a failure and log it, with its traceback if it is a fault of ours."""
        self._causes.append((name, describe(error), exit_code(error)))
        if not quietly:
            expected = isinstance(error, MorphoflowError | OSError | MemoryError)
            log.error("%s: %s", name, describe(error), exc_info=None if expected else error)

    def raise_if_any(self) -> None:
        """List them all. The exit status is theirs where they agree."""
        if self._causes:
            lines = "".join(f"\n  {name}: {cause}" for name, cause, _ in sorted(self._causes))
            error = MorphoflowError(f"{len(self._causes)} failed:{lines}")
            if len(codes := {code for _, _, code in self._causes}) == 1:
                error.exit_code = codes.pop()
            raise error
