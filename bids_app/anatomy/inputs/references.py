"""The templates and atlases of a run, prepared once for all of its scans."""

from dataclasses import dataclass

from bids_app.anatomy.inputs.atlases import AtlasSet, prepare_atlases
from bids_app.anatomy.inputs.options import ReferenceOptions
from bids_app.anatomy.inputs.spaces import Parcellation, Space, prepare_parcellations, prepare_spaces
from bids_app.running.tasks import Workers


@dataclass(frozen=True, eq=False)
class References:
    """The templates and atlases of a run, ready for every scan to use. The first space is the built-in one."""

    spaces: tuple[Space, ...]
    parcellations: tuple[Parcellation, ...] = ()
    atlases: AtlasSet | None = None

    def identity(self) -> dict[str, object]:
        """Return values that change whenever the outputs that come from these templates and atlases would."""
        return {
            "output_space": {space.entities: _entry(space) for space in self.spaces[1:]},
            "parcellation": {p.source: [p.digest, _entry(p.space)] for p in self.parcellations},
            "atlas_dir": self.atlases and self.atlases.digest,
        }


def _entry(space: Space) -> str | None:
    return space.registration.stem if space.registration else None


def prepare_references(options: ReferenceOptions, workers: Workers) -> References:
    return References(prepare_spaces(options), prepare_parcellations(options), prepare_atlases(options, workers))
