"""The ageing that is expected of a person, by the norms that gave their scores."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from bids_app.change.ageing import norm_slopes
from bids_app.change.series import Ageing
from bids_app.cohort.assemble import CohortOptions
from bids_app.cohort.cohort import OWN, Cohort
from bids_app.cohort.run import CohortFiles, read_cohort
from bids_app.derivatives.records import find_records
from bids_app.errors import MorphoflowError
from bids_app.norms.design import AGE
from bids_app.norms.outputs import read_scan_scores
from bids_app.norms.run.members import BUILT_IN
from bids_app.norms.run.reference import Reference

CohortReader = Callable[[CohortFiles, CohortOptions], Cohort]  # `read_cohort`, or one that remembers


def ageing_of(label: str, files: CohortFiles, options: CohortOptions, read: CohortReader = read_cohort) -> Ageing:
    """Return the yearly change that is expected of a person (a label without `sub-`); none without scores.

    Nothing is read until the first age is asked for, so the person may be scored in between.
    """
    slopes = cache(partial(_slopes_of, label, files, options, read))
    return lambda age: known(age) if (known := slopes()) else {}


def _slopes_of(label: str, files: CohortFiles, options: CohortOptions, read: CohortReader) -> Ageing | None:
    sidecars = (read_scan_scores(record.prefix)[1] for record in find_records(files.output_dir, label))
    if not (model := next((sidecar["Reference"]["Path"] for sidecar in sidecars if sidecar), None)):
        return None
    own = replace(files, participant_label=(label,), session_label=(), measures=None, freesurfer_dir=None, exclude=None)
    with suppress(MorphoflowError, OSError):  # the model may have gone since
        folder = (files.output_dir / model).parent  # the path of --reference is absolute
        reference = Reference.built_in() if model == BUILT_IN else Reference.read(folder)
        cohort = read(own, replace(reference.cohort_options(options), needs_diagnoses=False))
        if len(cohort) and AGE in cohort.covariates:
            return norm_slopes(reference.for_cohort(cohort, OWN), cohort)
    return None
