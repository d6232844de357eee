"""`group.html`, in a browser."""

from dataclasses import replace
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from bids_app.cohort.section.demographics import Demographics
from bids_app.group import classify, run_group, write_reports
from bids_app.norms.run.step import score_cohort
from bids_app.report.results import GroupResults
from bids_app.settings import Settings
from tests.classification.cohorts import make_cohort, write_images
from tests.cohorts import healthy, process, settings_for

HOSTILE = "<script>alert(1)</script>"
ODD_SITE = "$\\frac{$ \"'&amp; 北京"
QUICK = {"cv": ("loo",), "permutations": 39, "nprocs": 1}


def column(table, index):
    return [text.strip() for text in table.locator(f"tbody tr > :nth-child({index + 1})").all_text_contents()]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The patients are only older. Scan 3 failed, and scan 5 is an outlier."""
    folder, people = tmp_path_factory.mktemp("study"), healthy(40, sites=2)
    people["group"] = np.where(people.age > people.age.quantile(0.65), HOSTILE, "CN")
    people["site"] = people.site.map({"s0": HOSTILE, "s1": ODD_SITE})
    for row in people.itertuples():
        volumes = {"icv": row.icv, "hippocampus": row.hippocampus}
        volumes |= {f"{side}_hippocampus": row.hippocampus / 2 for side in ("left", "right")}
        snr = 2.0 if row.Index == 5 else 9 + row.Index / 10
        process(folder, row.participant_id, volumes, fail=row.Index == 3, SNR=snr, Segmentations=["structures"])
        (folder / "out" / f"{row.participant_id}.html").write_text("<title>a person</title>")
    people.iloc[:, :5].to_csv(folder / "bids/participants.tsv", sep="\t", index=False)
    with mock.patch("bids_app.group.update_members"):  # these people have no images to draw their pages from
        run_group(replace(settings_for(folder, control="CN", features=("hippocampus",)), no_report=False, **QUICK))
    return folder / "out"


def test_names_stay_text(study, open_report):
    page = open_report(study / "group.html")
    by_group, by_site = (page.locator("#people table").nth(index) for index in (0, 1))
    assert by_group.locator("thead th").all_text_contents()[1:3] == ["CN", HOSTILE]
    assert set(column(by_site, 0)) == {HOSTILE, ODD_SITE}
    assert HOSTILE in ElementTree.parse(study / "group/figures/age_morphoflow.svg").getroot().itertext()
    assert "<script>" not in (study / "logs/CITATION.md").read_text(encoding="utf-8")


def test_it_says_what_could_mislead(study, open_report):
    page = open_report(study / "group.html")
    findings = page.inner_text("#findings")
    assert "The groups differ in age" in findings and "differ in site" not in findings
    assert "No classifier beats the covariates alone" in findings
    assert column(page.locator("table.excluded"), 0) == ["sub-0x00003"]
    assert "it is noise" in page.inner_text("table.excluded")


def test_the_quality_table_leads_with_outliers_sorts_and_links(study, open_report):
    page = open_report(study / "group.html")
    table = page.locator("table.quality")
    assert table.locator("a").all_text_contents()[:2] == ["sub-0x00003", "sub-0x00005"]
    numbers = sorted(column(table, 3), key=float)  # 10.0 comes before 9.0 as text
    for expected in (numbers, numbers[::-1]):
        table.get_by_role("button", name="Signal to noise").click()
        assert column(table, 3) == expected
    table.get_by_role("button", name="Scan").click()
    assert table.locator("a").all_text_contents() == [f"sub-0x{index:05}" for index in range(40)]
    assert table.locator("a").first.get_attribute("href") == "sub-0x00000.html#sub-0x00000_T1w"


def test_negative_numbers_sort(study, open_report):
    table = open_report(study / "group.html").locator("table.extremes")
    table.get_by_role("button", name="z").click()
    z = [float(text.replace("\N{MINUS SIGN}", "-")) for text in column(table, 3)]
    assert z == sorted(z) and z[0] < 0 < z[-1]


def test_every_figure_of_both_papers_is_shown_and_saved(tmp_path, open_report):
    cohort = make_cohort({"CN": 12, "AD": 12}, effect=6)
    write_images(tmp_path, cohort, effect=6)
    settings = Settings(tmp_path, tmp_path, "group", features=("hippocampus", "voxel"), **QUICK)
    write_reports(GroupResults(cohort, (), score_cohort(cohort, None), classify(cohort, settings)), settings)

    page = open_report(tmp_path / "group.html")
    saved = {path.name for path in (tmp_path / "group/figures").iterdir()}
    assert saved == {
        *("age_morphoflow.svg", "roc-single_morphoflow_AD.svg", "auc_AD-CN_loo.svg", "roc_AD-CN_loo.svg"),
        *("map_AD-CN_voxel_gm.png", "map_AD-CN_voxel_cbf.png"),
    }
    assert {link.get_attribute("href") for link in page.locator("figure a").all()} == {
        f"group/figures/{name}" for name in saved
    }
    assert "Probability from flow" in (tmp_path / "group/figures/roc_AD-CN_loo.svg").read_text(encoding="utf-8")
    assert "classifiers beat the covariates alone" in page.inner_text("#findings")
    performance = pd.read_table(tmp_path / "group/performance.tsv").auc.sort_values(ascending=False)
    assert [float(text.split()[0]) for text in column(page.locator("table.performance"), 2)] == pytest.approx(
        performance.tolist(), abs=0.0051
    )


def test_a_step_that_failed_is_named(tmp_path, open_report):
    write_reports(GroupResults(make_cohort({"CN": 2}), problems=[f"Too few {HOSTILE}."]), Settings(tmp_path, tmp_path))
    assert f"Too few {HOSTILE}." in open_report(tmp_path / "group.html").inner_text("#findings")


@pytest.mark.parametrize("covariate", ["sex", "site"])
def test_a_category_that_follows_the_diagnosis_is_reported(covariate):
    cohort = make_cohort({"CN": 10, "AD": 10}, scans=2)
    tied = replace(cohort, covariates={covariate: np.where(cohort.is_control, "F", "M")})
    assert list(Demographics(tied).differences()) == [f"The groups differ in {covariate} (chi-square p < 0.001)."]
    assert [stratum.people for stratum in Demographics(tied).by_group()] == [10, 10]
