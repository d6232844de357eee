import pytest

from bids_app.errors import DataError
from bids_app.group import load_cohort, write_reports
from bids_app.norms.run.step import score_cohort
from bids_app.report.citation import write_citation
from bids_app.report.results import GroupResults
from tests.cohorts import PCASL, healthy, process, processed_cohort, settings_for


def citation(folder):
    write_citation(folder / "out")
    return (folder / "out/logs/CITATION.md").read_text(encoding="utf-8")


def test_the_text_follows_the_results_and_not_the_last_command(tmp_path):
    process(tmp_path, "sub-1", {"icv": 1500})
    text = citation(tmp_path)
    assert "a smooth fitted field" in text and "NeuroImage: Clinical" in text
    assert not any(word in text for word in ("N4", "ANTs", "spin", "Alsop"))

    process(tmp_path, "sub-1", {"icv": 1500}, parameters={"bias": "n4"}, Segmentations=["structures", "<b>x"])
    process(tmp_path, "sub-1", {"total_gm": 50}, asl=True, Acquisition=PCASL | {"PostLabelingDelay": [1, 2]})
    text = citation(tmp_path)
    assert "a smooth fitted field" not in text
    assert all(word in text for word in ("N4ITK", "PCASL", "Woods JG", r"\<b\>x"))


def test_a_later_participant_run_keeps_the_groups_paragraph(tmp_path):
    processed_cohort(tmp_path, healthy(12))
    cohort = load_cohort(settings_for(tmp_path))
    write_reports(GroupResults(cohort, norms=score_cohort(cohort, None, "linear")), settings_for(tmp_path))
    write_citation(tmp_path / "out", cohort)
    text = (tmp_path / "out/logs/CITATION.md").read_text(encoding="utf-8")
    assert "12 controls of this cohort" in text and "transformed" not in text
    assert citation(tmp_path) == text
    assert "measures were computed and analysed with morphoflow" in text


def test_damaged_paragraphs_are_named(tmp_path):
    (tmp_path / "out/group").mkdir(parents=True)
    (tmp_path / "out/group/methods.json").write_text('{"Norms": 1}')
    with pytest.raises(DataError, match=r"methods\.json is damaged\. Delete it"):
        citation(tmp_path)
