"""A saved model, and whether it may score a cohort."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.cohort.assemble import CohortOptions
from bids_app.cohort.cohort import OWN, Cohort, MeasureTable
from bids_app.cohort.sources.units import middle, tolerated_factor
from bids_app.derivatives.model import check_provenance, model_folder, require_finished
from bids_app.errors import DataError
from bids_app.norms import builtin
from bids_app.norms.design import LOG_HEAD_SIZE, SITE
from bids_app.norms.model import Norms
from bids_app.norms.store import NORMS_FILE, read_norms

TABLE = "measures"  # the source that is a user's table
TOOLS = {OWN: "morphoflow's own measures", "freesurfer": "--freesurfer-dir", TABLE: "a table of --measures"}


@dataclass(frozen=True)
class Reference:
    """The norms of each source, and the file that they came from."""

    path: Path
    norms: dict[str, Norms]

    @classmethod
    def read(cls, reference: Path) -> "Reference":
        folder = model_folder(reference)
        require_finished(folder)
        return cls(folder / NORMS_FILE, read_norms(folder))

    @classmethod
    @cache
    def built_in(cls) -> "Reference":
        return cls.read(builtin.FOLDER)

    def cohort_options(self, options: CohortOptions, adapt_site: bool = False) -> CohortOptions:
        """Return the options by which a cohort gets the model's covariates and its kind of head size."""
        families = [family for norms in self.norms.values() for family in norms.families]
        names = [name for family in families for name in (*family.design.numeric, *family.design.categories)]
        names += [SITE] * (adapt_site or any(family.sites != ("",) for family in families))
        covariates = tuple(name for name in dict.fromkeys(names) if name != LOG_HEAD_SIZE) or options.covariates
        stripped = self.norms[OWN].provenance.get("skull_stripped") if OWN in self.norms else None
        saved = self.norms[TABLE].measures if TABLE in self.norms else ()
        options = replace(options, saved_measures=saved)
        return replace(
            options, covariates=covariates, has_reference=True, adapt_site=adapt_site, skull_stripped=stripped
        )

    def of_source(self, source: str) -> Norms:
        if source not in self.norms:
            made_from = " and ".join(TOOLS.get(name, name) for name in self.norms)
            raise DataError(
                f"The saved model {self.path} was made from {made_from}, and cannot score another tool's: "
                f"{TOOLS[source]}. Measure these scans with the model's tool, or fit a new model."
            )
        return self.norms[source]

    def for_cohort(self, cohort: Cohort, source: str) -> Norms:
        """Return the norms of a source, after checking that its measures and covariates mean what the model's did."""
        norms, table = self.of_source(source), cohort.sources[source]
        check_provenance(norms.provenance, table.provenance, self.path)
        self._check_measures(norms, table)
        if source == TABLE:
            self._check_sizes(norms, table)
        for family in norms.families:
            for name in set(family.design.terms) - {LOG_HEAD_SIZE}:
                values = cohort.covariates[name]
                if (values.dtype.kind == "f") != (name in family.design.numeric):
                    kind = "a number" if name in family.design.numeric else "a category (give it Levels in the sidecar)"
                    raise DataError(f"The saved model {self.path} needs the covariate '{name}' as {kind}.")
            if "sex" in family.design.terms and not norms.built_in:  # there, an unknown code counts as no sex
                self._check_sexes({*cohort.covariates["sex"].tolist(), *family.design.categories["sex"].levels})
        return norms

    def _check_measures(self, norms: Norms, table: MeasureTable) -> None:
        shares = {name for family in norms.families if family.scope.per_head_size for name in family.scope.measures}
        if table.head_size is None and not shares.isdisjoint(table.names):
            raise DataError(f"The saved model {self.path} needs a head size. Add a column icv or eTIV.")
        units = {measure.name: measure.units for measure in norms.measures}
        if units.keys().isdisjoint(set(table.names) - {table.head_size}):
            raise DataError(
                f"The saved model {self.path} has none of these measures, and was made from another tool's. "
                f"It has: {', '.join(list(units)[:10])}."
            )
        for measure in table.measures:
            if units.get(measure.name, measure.units) != measure.units:
                raise DataError(
                    f"The saved model {self.path} has {measure.name} in '{units[measure.name]}', and here it is in "
                    f"'{measure.units}'. Convert the measures to the model's units."
                )

    def _check_sizes(self, norms: Norms, table: MeasureTable) -> None:
        """Refuse a column that is so much larger or smaller than the controls' that its units must be others."""
        for family in (family for family in norms.families if not family.scope.proportions):
            head = family.design.numeric.get(LOG_HEAD_SIZE)
            typical = family.shape.unit * (np.exp(head.mean) if head else 1.0)
            spread = np.sqrt(np.abs(family.regression.squares) / np.maximum(family.regression.dof, 1))
            for name, usual, own in zip(family.scope.measures, typical, spread, strict=True):
                if name in table.names:
                    here = middle(table.column(name))
                    factor = tolerated_factor(own, is_tissue=table.measure(name).abnormal == "low")
                    if max(here / usual, usual / here) > factor:
                        raise DataError(
                            f"The saved model {self.path} has {name} near {usual:.3g}, and here it is near {here:.3g}, "
                            "which must be in other units. Convert the measures to the model's units."
                        )

    def _check_sexes(self, levels: set[str]) -> None:
        if codes := sorted(filter(str.isdigit, levels)):
            raise DataError(
                f"Sex is coded as {', '.join(codes)}, here or in the saved model {self.path}, and such codes differ "
                'between cohorts. Write F and M, or give their "Levels" in participants.json.'
            )


def why_not_built_in(provenance: Mapping[str, Any], ages: np.ndarray) -> str | None:
    """Say why the built-in norms score none of the scans that were measured in this way, at these ages."""
    reference = Reference.built_in()
    if not np.isfinite(ages).any():
        return "The built-in norms need an age."
    if not builtin.within_ages(ages).any():
        return f"The built-in norms are for ages {builtin.YOUNGEST:g} to {builtin.OLDEST:g}."
    if provenance.get("skull_stripped"):
        return "The built-in norms are not for skull-stripped scans, whose head size is only an estimate."
    try:
        check_provenance(reference.norms[OWN].provenance, provenance, reference.path)
    except DataError:
        return "The built-in norms are only for the default --registration and --bias of this version."
    return None
