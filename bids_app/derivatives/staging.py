"""The group level's results are built aside, and replace an earlier run's only when they are whole."""

import logging
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bids_app.derivatives.model import MODEL, UNFINISHED, is_finished, mark_unfinished
from bids_app.io.files import exclusive, remove_folder

GROUP = "group"
PAGE = "group.html"
SET_ASIDE = Path("logs/unfinished_group")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    """The new results of one run. `replaces` names every file and folder under `group/` that a run can write.

    Whatever else is there belongs to the user, and stays.
    """

    output_dir: Path
    replaces: Collection[str]

    @property
    def root(self) -> Path:
        """The folder that stands for the output folder. It is inside `group/`, so that renaming never copies."""
        return self.output_dir / GROUP / ".new"

    @property
    def folder(self) -> Path:
        """The folder that the run writes into, as if it were `group/`."""
        return self.root / GROUP

    def finish(self) -> None:
        """Put the results of a run that succeeded in place."""
        self._move_in()
        (self.output_dir / GROUP / UNFINISHED).unlink()

    def abandon(self) -> bool:
        """Keep what a failed run made, marked as unfinished, and tell whether it is under `group/`.

        It goes there only if it replaces no whole result.
        """
        for folder in (self.folder, self.folder / MODEL):
            if folder.exists():
                mark_unfinished(folder)
        if not self._has_whole_results():
            self._move_in()
            return True
        aside = self.output_dir / SET_ASIDE
        remove_folder(aside)
        aside.parent.mkdir(exist_ok=True)
        shutil.move(self.folder, aside)
        log.warning("The last complete run's results are kept as they were. What this run made is in %s", aside)
        return False

    def _has_whole_results(self) -> bool:
        group = self.output_dir / GROUP
        if (group / MODEL).exists() and not is_finished(group / MODEL):
            return False
        has_model = MODEL in self.replaces and any((group / MODEL).glob("*.json"))
        return has_model or (is_finished(group) and (group / "zscores.tsv").exists())

    def _move_in(self) -> None:
        """Exchange old for new by renaming alone. Meanwhile `group/` is marked as unfinished, and has no page."""
        group, old = self.output_dir / GROUP, self.root / "old"
        new = {path.name for path in self.folder.iterdir()}
        old.mkdir()
        mark_unfinished(group)
        (self.output_dir / PAGE).unlink(missing_ok=True)
        for name in sorted({*new, *self.replaces} - {UNFINISHED}):
            if (group / name).is_symlink() or (group / name).exists():
                (group / name).rename(old / name)
            if name in new:
                (self.folder / name).rename(group / name)
        if (self.root / PAGE).exists():
            shutil.move(self.root / PAGE, self.output_dir / PAGE)
        remove_folder(self.output_dir / SET_ASIDE)


@contextmanager
def staged(output_dir: Path, replaces: Collection[str]) -> Iterator[Stage]:
    """Provide an empty stage to one run at a time. What is neither finished nor abandoned is thrown away."""
    stage = Stage(output_dir, replaces)
    with exclusive(output_dir / GROUP):
        remove_folder(stage.root)
        stage.folder.mkdir(parents=True)
        try:
            yield stage
        finally:
            remove_folder(stage.root)
