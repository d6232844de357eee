"""The statistics' files, figures and words, from a cohort with images."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from bids_app.figures.surface import hemisphere_views
from bids_app.group import write_reports
from bids_app.report.results import GroupResults
from bids_app.settings import Settings
from bids_app.statistics.options import StatisticsOptions
from bids_app.statistics.outputs import term_labels
from bids_app.statistics.run.step import check_statistics, run_statistics
from bids_app.templates.structures import LABELS
from tests.classification.cohorts import make_cohort, write_images


def run(cohort, folder):
    settings = Settings(folder, folder, "group", permutations=39, nprocs=1)
    options = settings.subset(StatisticsOptions)
    return run_statistics(cohort, None, check_statistics(cohort, options), options, folder, folder / "group"), settings


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The patients have lost most in the hippocampi."""
    folder, cohort = tmp_path_factory.mktemp("statistics"), make_cohort({"CN": 8, "AD": 8}, effect=6)
    write_images(folder, cohort, effect=2)
    found, settings = run(cohort, folder)
    write_reports(GroupResults(cohort, statistics=found), settings)
    return folder


def test_the_table_has_its_columns_and_leads_with_what_changed(results):
    table = pd.read_table(results / "group/statistics.tsv")
    names = "source outcome term measure n estimate low high units effect_size t p p_fdr p_fwe"
    assert list(table.columns[:14]) == names.split()
    first = table.sort_values("p").iloc[0]
    assert (
        any(region in first.measure for region in ("hippocamp", "amygdala", "entorhinal"))
        and first.estimate < 0
        and (first.term, first.outcome) == ("AD:CN", "level")
    )


@pytest.mark.parametrize("image", ["gm", "cbf"])
def test_the_clusters_are_those_of_the_maps(results, image):
    top = pd.read_table(results / "group/maps/clusters.tsv").query("map == @image").sort_values("peak_t").iloc[0]
    t, p = (nib.load(*results.glob(f"group/maps/test-*{image}*_{name}.nii.gz")) for name in ("t", "pfwe"))
    peak = tuple(np.rint(np.linalg.solve(t.affine, [top.x, top.y, top.z, 1])[:3]).astype(int))
    assert top.peak_t == pytest.approx(t.dataobj[peak], 1e-4) and t.dataobj[peak] == np.nanmin(t.dataobj)
    assert p.dataobj[peak] == pytest.approx(1 / 40)
    assert (top.term, top.sign) == ("AD:CN", "negative") and "hippocamp" in top.peak_region


def test_figures_are_fit_to_print_and_the_text_says_what_was_done(results):
    figures = {path.name.split("_")[0]: path for path in (results / "group/figures").iterdir()}
    assert set(figures) == {"forest", "cortex", "voxels"}
    assert "Cohen's d" in figures["forest"].read_text(encoding="utf-8")
    assert all(round(Image.open(figures[name]).info["dpi"][0]) == 300 for name in ("cortex", "voxels"))
    page = (results / "group.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("8 and 8 participants", "39 wild bootstrap", "8 mm", "Smith SM"))


def test_without_maps_the_regions_are_still_tested(tmp_path):
    found, _ = run(make_cohort({"CN": 8, "AD": 8}), tmp_path)
    assert found.regional and not found.voxelwise
    assert any("no voxel-wise statistics of grey matter" in note for note in found.notes)


def test_each_view_of_the_cortex_shows_its_own_side_and_faces_the_right_way():
    for name, view in hemisphere_views().items():
        side, medial = name.split(",")[0].lower(), name.endswith("medial")
        assert {label // 1000 for label in np.unique(view.labels)} - {0} == {1 if side == "left" else 2}
        front, back = (
            np.argwhere((view.labels == LABELS[f"{side}_{parcel}"]) & (view.cover > 0))[:, 1].mean()
            for parcel in (("superior_frontal", "precuneus") if medial else ("pars_triangularis", "inferior_parietal"))
        )
        assert (front < back) == ((side == "left") != medial)


def test_maps_have_readable_names_unless_two_terms_would_share_one():
    labels = term_labels(["sex=M:F", "AD:CN", "mmse_total", "a_b", "A.B", "年齢", "_"])
    assert [labels[name] for name in ("sex=M:F", "AD:CN", "mmse_total")] == ["sexMvsF", "ADvsCN", "mmsetotal"]
    assert len({label.lower() for label in labels.values()}) == len(labels)
    assert all(label.isascii() and label.isalnum() for label in labels.values())
