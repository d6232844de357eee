import dataclasses
import json
import re
import subprocess
import sys

import pytest

from bids_app import __version__, options
from bids_app.cli import main, parse_settings
from bids_app.descriptor import descriptor
from bids_app.settings import Settings
from tests.datasets import BIN, REPOSITORY, make_dataset, morphoflow, t1w_name


def test_every_setting_has_its_option():
    fields = [field.name for field in dataclasses.fields(Settings)]
    fields.remove("built_in_norms")  # a value of --reference
    assert sorted(fields[3:]) == sorted(option.field for option in options.OPTIONS)


def test_every_spelling_gives_the_same_settings(tmp_path):
    (tmp_path / "people.txt").write_text("01\r\nsub-02\r\n\r\n", encoding="utf-8-sig")
    invocation = {"InputDataset": ["in"], "OutputLocation": "out", "AnalysisLevel": "subject", "Force": False}
    invocation |= {"SubjectLabel": ["01", "02"], "Nprocs": 3, "SkipBidsValidation": True}
    (tmp_path / "invocation.json").write_text(json.dumps(invocation))
    lines = [
        "in out participant --participant-label 01 02 --nprocs 3 --skip-bids-validation",
        "in out participant --participant_label sub-01 --participant_label sub-02 01 --n_cpus 3 --skip_bids_validator",
        "--nprocs 3 in out --skip_bids_validation participant --participant-label 01 02",
        "--input-dataset in --output-location out --analysis-level subject --n-cpus=3 --skip_bids_validation "
        f"--subject-label {tmp_path}/people.txt",
        f"--invocation {tmp_path}/invocation.json",
    ]
    folders = options.path("in"), options.path("out")
    expected = Settings(*folders, participant_label=("01", "02"), nprocs=3, skip_bids_validation=True)
    assert [parse_settings(line.split()) for line in lines] == [expected] * len(lines)


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("bids out", 64, "ANALYSIS_LEVEL"),
        ("bids out session", 17, "participant or group"),
        ("bids out participant --nprocs 0", 64, "--nprocs"),
        ("bids out group --prevalence nan", 64, "--prevalence"),
        ("bids out participant --participant-label ../x", 64, "not a BIDS label"),
        ("bids out participant --bids-filter-file absent", 64, "does not exist"),
        ("bids out participant --reference absent", 64, "does not exist"),
        ("bids out participant --participant-label 01 99", 18, "sub-99"),
        ("bids out participant --invocation x", 19, "not both"),
        ("absent out participant", 66, "not a folder"),
        ("bids/sub-01 out participant", 16, "dataset_description.json"),
        ("bids/sub-01 out participant --skip-bids-validation", 18, "No scan"),
        ("bids bids participant", 73, "input dataset"),
        ("bids bids group", 73, "input dataset"),
    ],
)
def test_exit_status(tmp_path, monkeypatch, capsys, line, status, cause):
    make_dataset(tmp_path / "bids", {t1w_name("01"): None})
    monkeypatch.chdir(tmp_path)
    assert main(line.split()) == status
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("option", "shown"), [("--help", "--atlas-dir"), ("--version", __version__)])
def test_help_needs_no_home_and_imports_nothing_heavy(option, shown):
    run = morphoflow(option, env={"HOME": "/dev/null", "PYTHONPROFILEIMPORTTIME": "1"}, check=True)
    assert shown in run.stdout
    assert not re.search(r"\b(numpy|numba|bids|rich|nibabel)\b", run.stderr)


def test_generated_files_are_current():
    page = subprocess.check_output([sys.executable, REPOSITORY / "scripts/write_options_page.py"], text=True)
    assert (REPOSITORY / "docs/options.md").read_text() == page, "run make generated"
    assert json.loads((REPOSITORY / "descriptor.json").read_text()) == descriptor(), "run make generated"
    assert json.loads(morphoflow("--bids-exec-spec").stdout) == descriptor()


def test_the_descriptor_is_valid():
    assert subprocess.check_output([BIN / "bosh", "validate", REPOSITORY / "descriptor.json"]).strip() == b"OK"


@pytest.mark.parametrize("name", ["Dockerfile", "CITATION.cff"])
def test_the_version_is_the_same_everywhere(name):
    assert re.search(r"^(?:ARG VERSION=|version: )(.*)", (REPOSITORY / name).read_text(), re.M)[1] == __version__


def test_the_lock_file_holds_only_names_and_versions():
    for line in (REPOSITORY / "requirements.lock").read_text().splitlines():
        assert re.fullmatch(r"[\w.-]+==[\w.]+( ; [^/]+)?", line)


@pytest.mark.parametrize("option", ["--bias n4", "--registration ants"])
def test_a_missing_extra_is_named_before_anything_is_touched(tmp_path, monkeypatch, capsys, option):
    monkeypatch.setitem(sys.modules, "ants", None)
    bids = make_dataset(tmp_path / "bids", {t1w_name("01"): None})
    assert main([str(bids), str(tmp_path / "out"), "participant", *option.split()]) == 64
    assert f"{option} needs ANTsPy" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_reference_none_turns_the_built_in_norms_off():
    settings = parse_settings(["in", "out", "participant", "--reference", "none"])
    assert (settings.reference, settings.built_in_norms) == (None, False)
    assert parse_settings(["in", "out", "participant"]).built_in_norms


def test_the_descriptors_levels_are_the_specifications_and_the_classic_names_still_work():
    (level,) = (item for item in descriptor()["inputs"] if item["id"] == "AnalysisLevel")
    assert set(level["value-choices"]) <= {"run", "session", "subject", "dataset", "meta"}
    names = [*level["value-choices"], "participant", "group"]
    assert [parse_settings(["in", "out", name]).analysis_level for name in names] == ["participant", "group"] * 2
