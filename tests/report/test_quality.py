"""`quality.tsv`, and the page of every scan."""

import io
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from bids_app.cohort.section import thumbnails
from bids_app.derivatives.records import find_records
from bids_app.group import load_cohort, run_group
from bids_app.running.resources import Limits
from tests.cohorts import healthy, process, processed_cohort, read, reasons, settings_for

REASON = 'moved, "a lot" <b>'


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Scan 3 failed, the flow of 4 is unusual, and scan 6 was rejected earlier."""
    folder, people = tmp_path_factory.mktemp("quality"), healthy(12)
    processed_cohort(folder, people)
    for row in people.itertuples():
        volumes = {"icv": row.icv, "hippocampus": row.hippocampus}
        process(folder, row.participant_id, volumes, fail=row.Index == 3, SNR=20 + row.Index / 10)
        process(folder, row.participant_id, {"total_gm": 50 + row.Index}, asl=True, SNR=1 if row.Index == 4 else 8)
    (folder / "out/sub-0x00003.html").write_text("<title>a person</title>")
    (folder / "earlier.tsv").write_text("scan\treason\nsub-0x00006_T1w\ta cyst\n")
    run_group(replace(settings_for(folder, exclude=folder / "earlier.tsv"), no_report=False))
    return folder


def test_the_table_has_every_scan(study):
    table = read(study, "quality")
    assert list(table.columns[:6]) == ["participant_id", "session_id", "suffix", "status", "reasons", "SNR"]
    t1w = table[table.suffix == "T1w"]
    assert len(table) == 24 and t1w.SNR.tolist() == pytest.approx(20 + np.arange(12) / 10)
    assert t1w.query("status == 'fail'").reasons.tolist() == ["it is noise"]
    assert t1w.query("used == 0").participant_id.tolist() == ["sub-0x00003", "sub-0x00006"]


def test_the_methods_count_who_was_left_out(study):
    text = (study / "out/logs/CITATION.md").read_text(encoding="utf-8")
    assert "included 10 participants" in text and "A further 2 were left out" in text
    assert "Of 12 T1w scans, 1 failed automatic quality control and was excluded; 1 was excluded by the" in text


def test_ticks_become_the_file_that_exclude_takes(study, open_report, tmp_path):
    page = open_report(study / "out/group/quality.html")
    cards = page.locator(".card").evaluate_all("cards => cards.map(card => card.id)")
    assert (cards[0], cards[12]) == ("sub-0x00003_T1w", "sub-0x00004_asl")
    assert page.locator(".card a").first.get_attribute("href") == "../sub-0x00003.html#sub-0x00003_T1w"
    page.check("#sub-0x00004_asl input[type=checkbox]")
    page.fill("#sub-0x00004_asl input[type=text]", REASON)
    assert page.inner_text("#count") == "2"
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(tmp_path / "exclude.tsv")
    cohort = load_cohort(settings_for(study, exclude=tmp_path / "exclude.tsv"))
    assert cohort.rejected == {("anat", "sub-0x00006"): "a cyst", ("perf", "sub-0x00004"): REASON}
    assert REASON in reasons(cohort)["sub-0x00004"] and "sub-0x00004" in cohort.people


def test_pictures_are_small_and_drawn_again_only_for_new_results(processed_study, tmp_path, monkeypatch):
    shutil.copytree(processed_study / "out/sub-001", tmp_path / "sub-001")
    records, cache, limits = find_records(tmp_path), tmp_path / "cache", Limits(1, 2000)
    pictures = thumbnails.thumbnails(records, cache, limits)
    assert {record.suffix for record in pictures} == {"T1w", "asl"}
    assert all(len(jpeg) < 25_000 and np.std(Image.open(io.BytesIO(jpeg))) > 20 for jpeg in pictures.values())
    drawn = []
    monkeypatch.setattr(thumbnails, "_draw", lambda task: drawn.extend(task[1]))
    assert thumbnails.thumbnails(records, cache, limits) == pictures and not drawn
    next(tmp_path.glob("sub-001/perf/*_qc.json")).touch()
    thumbnails.thumbnails(records, cache, limits)
    assert [record.suffix for record in drawn] == ["asl"]
