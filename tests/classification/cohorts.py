"""Made-up cohorts for the classifiers' benchmarks and tests: numbers of the right names and shapes, with no scans."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from bids_app.anatomy.outputs.stored import ANALYSIS_SPACE, MODULATED_GM
from bids_app.classification.analysis import Analysis
from bids_app.classification.contrasts import choose_contrasts
from bids_app.classification.people import describe_people, eligible_rows
from bids_app.classification.plan import make_plan
from bids_app.classification.regions import BRON_SETS, SCHMITTER_SETS, baseline_features, table_features
from bids_app.classification.voxels import voxel_features
from bids_app.cohort.cohort import Cohort, MeasureTable, Observation
from bids_app.dataset.scan import derivative
from bids_app.derivatives.transforms import transform_name
from bids_app.imaging.filters import gaussian
from bids_app.imaging.resample import resample
from bids_app.imaging.volume import Volume
from bids_app.io.files import write_json
from bids_app.io.images import write_image
from bids_app.quantities import Measure
from bids_app.templates.builtin import TEMPLATE_NAME, analysis_grid, load_template

REGIONS = list(BRON_SETS["region"])
VOLUMES = list(dict.fromkeys([*REGIONS, *SCHMITTER_SETS["volumes10"]]))
SEVERITY = {"CN": 0.0, "MCI": 0.5, "AD": 1.0, "FTD": 1.0}
AFFECTED = {"MCI": ("hippocampus", "entorhinal"), "AD": ("hippocampus", "entorhinal"), "FTD": ("frontal",), "CN": ()}


def make_cohort(
    sizes: Mapping[str, int], seed: int = 0, effect: float = 0.0, sites: int = 1, scans: int = 1, flow: bool = True
) -> Cohort:
    """Groups are dealt at random. Values depend on age, site and a factor shared by all regions, and by `effect` SDs on
    disease. A person's `scans` are nearly the same."""
    random = np.random.default_rng(seed)
    groups = random.permutation(np.repeat(list(sizes), list(sizes.values())))
    people = len(groups)
    age, site, icv = (
        random.uniform(55, 85, people),
        random.integers(sites, size=people),
        random.normal(1450, 120, people),
    )

    def relative(names: list[str]) -> np.ndarray:
        ill = {g: [SEVERITY[g] * any(part in name for part in AFFECTED[g]) for name in names] for g in sizes}
        noise = random.normal(size=(people, len(names))) + 0.5 * random.normal(size=(people, 1))
        noise += 0.5 * random.normal(size=(sites, len(names)))[site] - (age[:, None] - 70) / 15
        return 1 + 0.08 * (noise - effect * np.array([ill[group] for group in groups]))

    measures = [Measure(name, "volume", "mL", "low") for name in ("icv", *VOLUMES)]
    columns = [icv[:, None], icv[:, None] / 200 * relative(VOLUMES)]
    if flow:
        measures += [Measure(f"{name}_cbf_pvc", "flow", "mL/100g/min", "low") for name in REGIONS]
        columns.append(60 * relative(REGIONS))
    person = np.repeat(np.arange(people), scans)
    values = np.hstack(columns)[person]
    values *= 1 + 0.005 * random.normal(size=values.shape)
    table = MeasureTable(
        tuple(measures), values, "icv", {"tool": "made up"}, {"flow": np.full(len(person), "pCASL" * flow)}
    )
    covariates = {"age": age, "sex": random.choice(["F", "M"], people), "site": np.char.add("site", site.astype(str))}
    return Cohort(
        scans=tuple(_scan(f"sub-{n:04d}", f"ses-{visit}", flow) for n in range(people) for visit in range(scans)),
        groups=groups[person],
        control="CN",
        covariates={name: own[person] for name, own in covariates.items()},
        sources={"morphoflow": table},
    )


def _scan(person: str, session: str, flow: bool) -> Observation:
    t1w, asl = (f"{person}/{session}/{datatype}/{person}_{session}" for datatype in ("anat", "perf"))
    return Observation(person, session, {"T1w": t1w, "asl": asl} if flow else {"T1w": t1w})


def write_images(output_dir: Path, cohort: Cohort, effect: float, rows: range | None = None) -> None:
    """The participant results that voxel-wise sets read: the template under smooth noise, with `effect` SDs less in the
    patients' hippocampi and a quarter of that in all their grey matter."""
    grid, template = analysis_grid(), load_template()
    grey = resample(template.gm, grid)
    disease = 0.25 + 0.75 * np.isin(resample(template.labels, grid, order=0).data, (17, 53)).astype(np.float32)
    field = grid.with_spacing(2.0)
    for row in rows or range(len(cohort)):
        scan, random = cohort.scans[row], np.random.default_rng(row)

        def relative(severity: float = effect * SEVERITY[cohort.groups[row]], random=random) -> np.ndarray:
            noise = gaussian(random.random(grid.shape, np.float32) - np.float32(0.5), 1.0)
            return 1 + 0.12 * (noise / noise.std() - severity * disease)

        t1w = output_dir / scan.t1w
        write_json(derivative(t1w, "qc.json"), {"Segmentations": ["structures"]})
        modulated = grey.with_data(grey.data * relative())
        write_image(derivative(t1w, f"{ANALYSIS_SPACE}_{MODULATED_GM}.nii.gz"), modulated, step=0.001)
        if scan.stems.get("asl"):
            flow = grey.with_data(np.where(grey.data > 0.1, 60 * relative(), np.nan))
            write_image(derivative(output_dir / scan.stems.get("asl"), f"{ANALYSIS_SPACE}_desc-pvcGM_cbf.nii.gz"), flow)
            name = transform_name("T1w", TEMPLATE_NAME)
            write_json(derivative(t1w, f"{name}.json"), {"AffinePartRAS": np.eye(4)})
            still = Volume(np.zeros((*field.shape, 1, 3), np.float32), field.affine)
            write_image(derivative(t1w, f"{name}.nii.gz"), still, intent="vector")


def analyse_null(sizes: Mapping[str, int], seed: int, scans: int, schemes: list[str], repeats: int, voxels: int = 400):
    """Every feature set on a cohort whose groups do not differ. Returns its results, and the p of each voxel."""
    cohort = make_cohort(sizes, seed, sites=3, scans=scans)
    rows = eligible_rows(cohort).rows
    people, table = describe_people(cohort, rows), cohort.sources["morphoflow"]
    sets = [table_features("morphoflow", name, table, rows) for name in (*SCHMITTER_SETS, *BRON_SETS)]
    sets.append(table_features("measures", "measures", table, rows))
    random, site = np.random.default_rng([seed, 1]), np.unique(people.site, return_inverse=True)[1]

    def image() -> list[np.ndarray]:
        noise = random.normal(size=(len(rows), voxels)) + 0.5 * random.normal(size=(3, voxels))[site]
        return [(0.6 + 0.05 * (noise - (people.age[:, None] - 70) / 30)).astype(np.float32)]

    maps = {"gm": image(), "cbf": image(), "smoothed": image(), "votes": [np.ones((len(rows), voxels), np.float32)]}
    sets += [*voxel_features("morphoflow", maps, voxels), baseline_features("morphoflow", people)]
    signs = {contrast: contrast.signs(cohort, rows) for contrast in choose_contrasts(cohort, (), ())}
    plan = make_plan(sets, signs, np.ones(len(rows), bool), people, schemes, seed, repeats)
    analysis = Analysis(people, rows, lambda tasks, _: (task() for task in tasks), permutations=39, seed=seed)
    voxelwise = [(features.without_flow(), grouping) for features, grouping in plan.jobs if features.name == "voxel"]
    (final,) = replace(analysis, permutations=199).fit(voxelwise)
    return analysis.evaluate(plan.trials)[0], final.significance["gm"]
