"""`sub-X.html`, in a browser."""

import io
import re
import shutil
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pypdf import PdfReader

from bids_app import __version__
from bids_app.cohort.cohort import Observation
from bids_app.figures.words import plain_name
from bids_app.group import classify, load_cohort, run_group
from bids_app.io.files import read_json, write_json
from bids_app.norms.run.step import run_norms
from bids_app.participant.scoring import score_participant
from bids_app.quantities import VOLUME
from bids_app.report import participant
from bids_app.report.participant import write_participant_report
from bids_app.settings import Settings
from tests.cohorts import process
from tests.datasets import make_dataset, morphoflow, t1w_name

MB = 2**20
ANATOMY = ["Hippocampi", "Intracranial mask", "Tissues", "Structures", "Fit to the template"]


def cells(page, name):
    """The first row of the summary with this heading."""
    row = page.locator("#summary tr", has=page.get_by_text(re.compile(f"^{name}(\\s[↓↑↕])?$"))).first
    return [text.replace("\N{MINUS SIGN}", "-") for text in row.locator("td").all_inner_texts()]


def titles(page):
    return page.evaluate("[...document.images].map(image => image.alt)")


def table(folder, ending):
    return pd.read_table(next(folder.glob(f"out/sub-002/{ending}"))).set_index("name")


@pytest.fixture
def study(processed_study, tmp_path):
    shutil.copytree(processed_study, tmp_path, dirs_exist_ok=True)
    return Settings(tmp_path / "bids", tmp_path / "out", nprocs=1)


def test_the_first_screen_has_the_verdict_and_the_tables_numbers(processed_study, open_report):
    path = processed_study / "out/sub-002.html"
    page = open_report(path)
    volumes, flows = table(processed_study, "anat/*_volumes.tsv").volume_ml, table(processed_study, "perf/*_cbf.tsv")
    left, right = volumes.left_hippocampus, volumes.right_hippocampus
    assert cells(page, "Hippocampus")[::2] == [
        f"{left:.2f}",
        f"{right:.2f}",
        f"{200 * (left - right) / (left + right):+.0f}%".replace("+0", "0").replace("-0", "0"),
    ]
    assert cells(page, "Precuneus")[0] == f"{flows.cbf_pvc.left_precuneus:.1f}"
    assert page.locator(".verdicts .status").count() == 2
    summary = page.locator("#summary .columns").first.bounding_box()
    assert summary["y"] + summary["height"] < 720
    assert titles(page) == ["Regional volume against the norms", *ANATOMY, "Blood flow", "Alignment"]
    assert "mL/100 g/min" in page.locator(".bar").last.inner_text()
    assert page.get_by_label("Head motion").is_visible()
    assert path.stat().st_size < 3 * MB


def test_with_a_reference_it_shows_centiles_curves_and_probabilities(study, tmp_path, open_report):
    """The reference is sub-002 sixty times over, with noise, and with a left hippocampus half as large again."""
    own, random = load_cohort(replace(study, participant_label=("002",))), np.random.default_rng(0)
    source, groups = own.sources["morphoflow"], np.repeat(["CN", "AD"], 30)
    values = source.values * random.normal(1, 0.05, (60, len(source.names)))
    values[groups == "CN", source.names.index("left_hippocampus")] *= 1.5
    measures = replace(source, values=values, protocols={"flow": source.protocols["flow"].repeat(60)})
    scans = tuple(Observation(f"sub-r{index:02}") for index in range(60))
    covariates = {"age": random.uniform(50, 90, 60)}
    cohort = replace(own, scans=scans, groups=groups, control="CN", covariates=covariates, constants={}, categories={})
    cohort = replace(cohort, sources={"morphoflow": measures})
    fitting = replace(study, output_dir=tmp_path / "norms", features=("hippocampus",), cv=("loo",), permutations=0)
    run_norms(cohort, None, tmp_path / "norms/group", "auto", adapt=False)
    classify(cohort, fitting)
    score_participant(replace(study, reference=tmp_path / "norms"), "002")
    write_participant_report(study.bids_dir, study.output_dir, "002")

    page, scores = open_report(tmp_path / "out/sub-002.html"), table(tmp_path, "anat/*_zscores.tsv")
    assert cells(page, "Hippocampus")[1] == "▼ <1"
    assert float(cells(page, "Hippocampus")[3]) == pytest.approx(scores.centile.right_hippocampus, abs=1)
    both = pd.concat([scores, table(tmp_path, "perf/*_zscores.tsv")])
    chance, scored, flagged = page.inner_text(".chance"), both.z.notna().sum(), both.flag.isin(["low", "high"]).sum()
    assert f"{flagged} of {scored} measures" in chance
    assert f"about {scored / 10:.0f} by chance" in chance
    assert page.locator("figure.ages").count() == 2
    assert {"Regional volume against the norms", "Regional flow against the norms"} <= set(titles(page))
    answer = page.locator(".answer").all_inner_texts()
    assert len(answer) == 1 and "more like AD" in answer[0] and "was wrong for" in answer[0]
    assert "Left hippocampus" in page.inner_text(".flags") and "research only" in page.inner_text("header")
    assert (tmp_path / "out/sub-002.html").stat().st_size < 3 * MB


def test_a_scan_that_cannot_be_read_has_a_report(tmp_path, open_report):
    bids = make_dataset(tmp_path / "bids", {t1w_name("01"): b"not an image"})
    assert morphoflow(bids, tmp_path / "out", "participant").returncode != 0
    page = open_report(tmp_path / "out/sub-01.html")
    assert "Fail" in page.inner_text(".verdicts") and "sub-01_T1w.nii.gz" in page.inner_text(".verdicts")
    assert page.locator("td").count() == 0


def test_a_failed_scan_shows_its_pictures_but_no_number(study, open_report):
    qc = next(study.output_dir.glob("sub-002/anat/*_qc.json"))
    write_json(qc, read_json(qc) | {"Status": "fail", "Reasons": ["It fits <badly>."]})
    write_participant_report(study.bids_dir, study.output_dir, "002")
    page = open_report(study.output_dir / "sub-002.html")
    assert "It fits <badly>." in page.inner_text(".verdicts")
    assert titles(page)[:5] == ANATOMY
    assert page.locator("#sub-002_T1w td").count() == 0 and "Hippocampus" not in page.inner_text("#summary")


def test_results_of_a_replaced_scan_are_withheld(study, open_report):
    shutil.copy(study.bids_dir / t1w_name("001"), study.bids_dir / t1w_name("002"))
    (study.bids_dir / "participants.tsv").write_text("no\theader\n")
    write_participant_report(study.bids_dir, study.output_dir, "002")
    page = open_report(study.output_dir / "sub-002.html")
    assert "out of date" in page.inner_text(".verdicts")
    assert "Age, sex and the times of sessions are not shown" in page.inner_text("main")
    assert page.locator("td").count() == 0


def test_jobs_for_two_sessions_end_with_one_complete_report(tmp_path, monkeypatch, open_report):
    """The first job has read its session and is slow to draw it, while the second starts and could finish."""
    settings, drawing, second_done = Settings(tmp_path / "bids", tmp_path / "out"), threading.Event(), threading.Event()

    def slow_sections(scans, earlier_page):
        if len(scans) == 1:
            drawing.set()
            second_done.wait(1)
        return []

    def finish_session(name, hippocampus):
        process(tmp_path, f"sub-1_ses-{name}", {"hippocampus": hippocampus} | dict.fromkeys(VOLUME.total_regions, 1000))
        write_participant_report(settings.bids_dir, settings.output_dir, "1")

    monkeypatch.setattr(participant, "_sections", slow_sections)
    make_dataset(settings.bids_dir, {"sub-1/sub-1_sessions.tsv": "session_id\tage\nses-late\t72\nses-soon\t70\n"})
    first = threading.Thread(target=finish_session, args=("soon", 8.0))
    first.start()
    assert drawing.wait(60)
    finish_session("late", 7.2)
    second_done.set()
    first.join()
    page = open_report(tmp_path / "out/sub-1.html")
    assert page.locator(".verdicts a").all_inner_texts() == ["T1w ses-soon", "T1w ses-late"]


@pytest.fixture
def clinic_page(study):
    """The report of a patient of 86 with a QC warning, whom the built-in norms have scored."""
    (study.bids_dir / "participants.tsv").write_text(
        "participant_id\tage\tsex\tscan_date\nsub-002\t86\tM\t2025-03-31\n"
    )
    qc = next(study.output_dir.glob("sub-002/anat/*_qc.json"))
    write_json(qc, read_json(qc) | {"Status": "warn", "Reasons": ["The scan is noisy."]})
    score_participant(study, "002")
    write_participant_report(study.bids_dir, study.output_dir, "002")
    return study.output_dir / "sub-002.html"


def test_the_first_screen_has_the_norms_the_cautions_and_every_main_flag(clinic_page, tmp_path, open_report):
    page, scores = open_report(clinic_page), table(tmp_path, "anat/*_zscores.tsv")
    findings, box = page.inner_text("#findings"), page.locator("#findings").bounding_box()
    assert "Usable, with a warning. The scan is noisy." in page.inner_text(".verdicts")
    assert all(words in findings for words in ("131 healthy people", "At 86, the curve comes from published norms"))
    flagged = set(scores.index[scores.flag.isin(["low", "high"])])
    main = flagged & {"icv", "brain", "total_gm", "left_hippocampus", "right_hippocampus", "left_lateral_ventricle"}
    assert main and all(plain_name(name) in findings for name in main)
    assert box["y"] + box["height"] < 720
    assert not re.search(r"n/a ?%|\bnan\b|None\b(?! of)", page.inner_text("body"))
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_it_prints_on_two_pages_that_each_say_what_they_are(clinic_page, open_report):
    pages = PdfReader(io.BytesIO(open_report(clinic_page).pdf(format="A4"))).pages
    assert len(pages) == 2
    for text in (" ".join(page.extract_text().split()) for page in pages):
        assert all(words in text for words in ("sub-002", "2025-03-31", __version__, "For research only"))


def test_a_parcel_without_a_thickness_has_its_reason(study, open_report):
    prefix = study.output_dir / "sub-002/anat/sub-002"
    qc, table = next(prefix.parent.glob("*_qc.json")), prefix.with_name("sub-002_seg-structures_thickness.tsv")
    rows = pd.read_table(table)
    rows.assign(thickness_mm=np.where(rows.name == "left_entorhinal", "n/a", "2.5")).to_csv(
        table, sep="\t", index=False
    )
    write_json(table.with_suffix(".json"), {"Reasons": ["There is a lesion in left_entorhinal."]})
    record = read_json(qc) | {"NotMeasured": {}}
    record["Provenance"]["Outputs"] |= {path.name: path.stat().st_size for path in (table, table.with_suffix(".json"))}
    write_json(qc, record)
    write_participant_report(study.bids_dir, study.output_dir, "002")
    page = open_report(study.output_dir / "sub-002.html")
    assert cells(page, "Entorhinal( cortex)?")[0] == "n/a"
    assert page.inner_text("#summary").count("There is a lesion in left entorhinal.") == 1
    assert re.search(r"Pairs left out \d+ \(usually 0 to 2\)", page.inner_text("#sub-002_asl"))  # a fifth of ten


def test_a_page_without_scores_says_why(study, open_report):
    (study.bids_dir / "participants.tsv").write_text("participant_id\tage\nsub-002\t16\n")
    assert morphoflow(study.bids_dir, study.output_dir, "participant", "--participant-label", "002").returncode == 0
    assert "for ages 18 to 95" in open_report(study.output_dir / "sub-002.html").inner_text("#findings")


def test_a_group_run_rewrites_a_members_page_with_its_own_scores(study, tmp_path, open_report):
    """Five made-up controls have hippocampi half as large as those of sub-002, which the built-in norms flag."""
    own = table(tmp_path, "anat/*_volumes.tsv").volume_ml
    people = "participant_id\tage\tgroup\nsub-002\t70\tAD\n"
    for index, noise in enumerate((1.0, 0.95, 1.04, 0.98, 1.03)):
        values = {"icv": own.icv * noise**0.2, "left_hippocampus": own.left_hippocampus * noise / 2}
        process(tmp_path, f"sub-c{index}", values)
        people += f"sub-c{index}\t{66 + 2 * index}\tCN\n"
    (study.bids_dir / "participants.tsv").write_text(people)
    run_group(replace(study, no_report=True, permutations=0))
    page = open_report(study.output_dir / "sub-002.html")
    assert "5 simulated people of this study" in page.inner_text("#findings")
    assert cells(page, "Hippocampus")[1] == ">99" and titles(page)[-7:-2] == ANATOMY
