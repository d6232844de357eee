"""Whether an ASL scan and a T1w scan show one brain.

Any two brains agree in outline, but only a person's own has the same folds. Noise and blur hide those to an unknown
degree, so the yardstick is the template: it explains a scan's fine detail better than a stranger's brain does, and
far worse than the person's own.
"""

import numpy as np

from bids_app.imaging.filters import smooth_within
from bids_app.imaging.volume import Volume
from bids_app.perfusion.alignment import fit_to_head, flattened, template_anatomy
from bids_app.perfusion.masks import head_mask
from bids_app.perfusion.partial_volume import average_over_voxels

DETAIL_MM = 5.0  # the Gaussian SD of what is taken away to leave the folds
WITHIN_BRAIN = 0.9  # the share of a voxel, so that the brain's outline does not count
FEWEST_VOXELS = 500
SURE_DETAIL = 0.5  # no stranger's brain reached this; see benchmarks/asl_mixups.py


def identity_metrics(reference: Volume, perfusion: Volume, fractions: Volume, is_template: bool) -> dict[str, float]:
    """Return how well the fine detail of the mean difference follows the anatomy's tissues, and the template's.

    `fractions` (x, y, z, 3) are the anatomy's tissues in each voxel. The template is fitted only if there is doubt.
    """
    signal = head_mask(reference)
    own, in_reference = _explained_detail([perfusion, reference], signal, fractions)
    by_template = np.nan
    if not is_template and max(own, in_reference) < SURE_DETAIL:
        template = template_anatomy()
        matrix = fit_to_head(reference, perfusion, template).matrix
        (by_template,) = _explained_detail(
            [perfusion], signal, average_over_voxels(template.tissues, perfusion.grid, matrix)
        )
    return {"DetailMatch": own, "TemplateDetailMatch": by_template}


def _explained_detail(images: list[Volume], signal: np.ndarray, fractions: Volume) -> list[float]:
    """Return each image's multiple correlation with grey and white matter, in their fine detail within the brain."""
    brain = signal & (fractions.data.sum(axis=-1) > WITHIN_BRAIN)
    if brain.sum() < FEWEST_VOXELS:
        return [np.nan] * len(images)

    def detail(image: Volume) -> np.ndarray:
        values = (image.data - smooth_within(image, brain.astype(np.float32), DETAIL_MM).data)[brain].astype(float)
        return values - values.mean()

    tissues = np.column_stack([detail(fractions.with_data(fractions.data[..., n].copy())) for n in range(2)])
    seen = np.column_stack([detail(flattened(image, signal)) for image in images])
    explained = tissues @ np.linalg.lstsq(tissues, seen, rcond=None)[0]
    return (explained.std(axis=0) / np.maximum(seen.std(axis=0), np.finfo(float).tiny)).tolist()
