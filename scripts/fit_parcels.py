"""Move the borders of the template's cortical parcels to where real heads have them.

    python -m scripts.fit_parcels FOLDER

FOLDER and the heads are those of `fit_structures.py`. DLMUSE's gyri vote for the DKT parcels that they overlap. CerebrA
has a vote too, and alone draws the borders that DLMUSE's protocol lacks.
"""

import numpy as np

from bids_app.anatomy.pipeline import Classified, classify, prepare
from bids_app.imaging.filters import gaussian
from bids_app.imaging.resample import resample
from bids_app.imaging.volume import Volume, bounding_box
from bids_app.templates.builtin import load_template
from bids_app.templates.networks import PARCELS_PATH
from scripts.training import parse_folder, save_image, seen_heads

# Each DKT parcel's number, and the right-side Neuromorphometrics gyri that lie wholly or partly in it.
GYRI = {
    2: (100, 138), 3: (142,), 5: (108, 114), 6: (116,), 7: (122, 160), 8: (106, 144), 9: (132, 202), 10: (166,),
    11: (128, 144, 156, 160, 196), 12: (104, 120, 136, 146, 164, 178), 13: (108, 134, 156), 14: (120, 124, 140, 186),
    15: (154, 202), 16: (170,), 17: (148, 150, 192), 18: (112, 118, 162), 19: (104, 136, 142, 164, 178, 204),
    20: (118, 136, 142, 164, 204), 21: (108, 114, 134, 156), 22: (112, 176), 23: (138, 166), 24: (112, 182),
    25: (168,), 26: (100, 186), 27: (104, 120, 136, 142, 204), 28: (120, 140, 152, 190, 192), 29: (196, 198),
    30: (180, 184, 200, 202), 31: (174, 194), 34: (206,), 35: (102, 172),
}  # fmt: skip
LEFT, RIGHT, FIRST_GYRUS = 1000, 2000, 100
VOTE_SIGMA_MM = 1.5
CEREBRA_WEIGHT = 0.8  # against 1 for all the heads together
# DKT's entorhinal cortex reaches further back than Neuromorphometrics'. With this vote, ours ends between the two.
ENTORHINAL, PARAHIPPOCAMPAL_GYRUS, SHARED_VOTE = 6, 170, 0.2


def make_parcels(heads: list[tuple[Classified, Volume]]) -> Volume:
    territories = load_template().territories
    right = territories.crop(bounding_box(load_template().labels.data > RIGHT, margin=np.array([0, 8, 8])))
    gyri, voxels = [], []
    for head, labels in heads:
        numbers = resample(labels, head.icv_mask.grid, order=0).data.astype(int)
        points = head.fit.scan_to_template.on_grid(head.icv_mask.grid)[numbers >= FIRST_GYRUS]
        points[:, 0] = np.abs(points[:, 0])
        gyri.append(numbers[numbers >= FIRST_GYRUS] // 2 * 2)
        voxels.append(
            np.ravel_multi_index(np.rint(points - right.affine[:3, 3]).astype(int).T, right.data.shape, "clip")
        )
    gyri, voxels = np.concatenate(gyri), np.concatenate(voxels)

    def votes(chosen: np.ndarray) -> np.ndarray:
        return gaussian(np.bincount(chosen, minlength=right.data.size).reshape(right.data.shape), VOTE_SIGMA_MM)

    total, best, winner = votes(voxels) + 0.01, np.zeros(right.data.shape), right.data.copy()
    for parcel, members in GYRI.items():
        score = votes(voxels[np.isin(gyri, members)]) / total
        if parcel == ENTORHINAL:
            score += SHARED_VOTE * votes(voxels[gyri == PARAHIPPOCAMPAL_GYRUS]) / total
        score += CEREBRA_WEIGHT * gaussian(right.data == RIGHT + parcel, VOTE_SIGMA_MM)
        winner[(score > best) & (right.data > RIGHT)] = RIGHT + parcel
        best = np.maximum(best, score)
    moved, parcels = right.with_data(winner).placed_on(territories.grid).data, territories.data.copy()
    parcels[moved > RIGHT] = moved[moved > RIGHT]
    mirrored = (moved[::-1] > RIGHT) & (parcels > LEFT) & (parcels < RIGHT)
    parcels[mirrored] = moved[::-1][mirrored] - RIGHT + LEFT
    return territories.with_data(parcels)


if __name__ == "__main__":
    scans = seen_heads(parse_folder(__doc__))
    save_image(PARCELS_PATH, make_parcels([(classify(prepare(scan)), labels) for scan, labels in scans]))
