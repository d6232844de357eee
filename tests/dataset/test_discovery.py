import json
from pathlib import Path

import pytest
from bids import BIDSLayout
from bids.layout import Query
from hypothesis import given
from hypothesis import strategies as st

from bids_app.dataset.discovery import Selection, sessions_without_t1w
from bids_app.dataset.timeline import nearest_in_time
from bids_app.errors import DataError, UsageError
from bids_app.modalities import find_scans
from tests.datasets import make_dataset, t1w_name

FILES = {
    "T1w.json": {"MagneticFieldStrength": 3, "EchoTime": 0.001},
    "acq-fast_T1w.json": {"RepetitionTime": 1},
    "aslcontext.tsv": "volume_type\n",
    "sub-01/sub-01_T1w.json": {"EchoTime": 0.002},
    "sub-01/ses-1/anat/sub-01_ses-1_run-01_T1w.nii.gz": None,
    "sub-01/ses-1/anat/sub-01_ses-1_run-02_T1w.nii": None,
    "sub-01/ses-1/anat/sub-01_ses-1_run-02_T1w.json": {"EchoTime": 0.003},
    "sub-01/ses-1/perf/sub-01_ses-1_asl.nii.gz": None,
    "sub-01/ses-1/perf/sub-01_ses-1_m0scan.nii.gz": None,
    "sub-01/ses-2/anat/sub-01_ses-2_rec-norm_T1w.nii.gz": None,
    "sub-01/ses-2/anat/sub-01_ses-2_rec-plain_T1w.nii.gz": None,
    "sub-01/ses-3/perf/sub-01_ses-3_asl.nii.gz": None,
    "sub-01/ses-3/perf/sub-01_ses-3_aslcontext.tsv": "volume_type\n",
    "sub-01/ses-3/perf/sub-01_ses-3_m0scan.nii.gz": None,
    "sub-010/anat/sub-010_T1w.nii.gz": None,
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("bids"), FILES)


def find(root, filters=None, **options):
    if filters is not None:
        options["bids_filter_file"] = root / ".filters.json"
        options["bids_filter_file"].write_text(json.dumps(filters))
    return find_scans(Selection(root, **options))


def stems(scans):
    return [scan.stem for scan in scans]


@pytest.mark.parametrize(
    "query", [{}, {"run": 2}, {"run": "01"}, {"run": None}, {"reconstruction": "*"}, {"session": ["2", None]}]
)
def test_scans_and_inherited_metadata_equal_those_of_a_pybids_layout(dataset, query):
    layout = BIDSLayout(dataset)
    asked = {entity: Query.ANY if value == "*" else value for entity, value in query.items()}
    expected = layout.get(suffix="T1w", extension=[".nii", ".nii.gz"], **asked)
    assert expected
    found = find(dataset, {"t1w": query}, anat_only=True)
    assert {scan.path: scan.metadata for scan in found} == {Path(f.path): dict(f.get_metadata()) for f in expected}


def test_outputs_are_named_for_their_true_source(dataset):
    prefixes = [scan.prefix(Path("out")).as_posix() for scan in find(dataset, anat_only=True)]
    assert prefixes == [
        "out/sub-01/ses-1/anat/sub-01_ses-1_run-01",
        "out/sub-01/ses-1/anat/sub-01_ses-1_run-02",
        "out/sub-01/ses-2/anat/sub-01_ses-2_rec-norm",
        "out/sub-01/ses-2/anat/sub-01_ses-2_rec-plain",
        "out/sub-010/anat/sub-010",
    ]


def test_companions_are_those_of_the_selected_session(dataset):
    (scan,) = find(dataset, participant_label=("01",), session_label=("3",))
    assert (scan.context.name, stems(scan.m0_scans)) == ("sub-01_ses-3_aslcontext.tsv", ["sub-01_ses-3"])
    assert find(dataset, session_label=("1",))[2].context == dataset / "aslcontext.tsv"


def test_a_scan_in_no_session_stays_included(dataset):
    assert stems(find(dataset, session_label=("3",))) == ["sub-01_ses-3", "sub-010"]


def test_sessions_without_a_t1w_are_named(dataset):
    assert sessions_without_t1w(Selection(dataset), find(dataset)) == [Path("sub-01/ses-3")]


def test_what_lies_around_on_real_disks_is_not_a_scan(tmp_path, caplog):
    strays = ["._sub-01_T1w.nii.gz", "sub-01_T1w.nii.gz.bak", "sub-01_T1w.nii.gz~", "sub-01_T1w (copy).nii.gz"]
    strays += ["old_sub-01_T1w.nii.gz", "sub-02_T1w.nii.gz", "sub-01_desc-preproc_T1w.nii.gz"]
    strays += ["sub-01_part-phase_T1w.nii.gz", "sub-01_ce-gad_T1w.nii.gz", "._sub-01_T1w.json"]
    files = {f"sub-01/anat/{name}": b"junk" for name in strays} | {"sub-01.html": "", "sub-01/func/x_bold.json": "{"}
    files |= {f"{folder}/{t1w_name('09')}": None for folder in ("sourcedata", "derivatives/x")}
    root = make_dataset(tmp_path / "sub-study_run-3" / "données brutes", {**files, t1w_name("01"): None})
    (scan,) = find(root)
    assert (scan.stem, scan.metadata, "run" in scan.entities) == ("sub-01", {}, False)
    assert "sub-02_T1w.nii.gz is left out" in caplog.text
    assert stems(find(root, {"t1w": {"ceagent": "gad"}})) == ["sub-01_ce-gad"]


def test_links_are_named_by_their_own_path(tmp_path):
    store = make_dataset(tmp_path / "store", {"MD5E-s1.nii.gz": None, "person/anat/sub-02_T1w.nii.gz": None})
    root = make_dataset(tmp_path / "bids", {"sub-01/anat/sub-01_T1w.json": {"EchoTime": 1}})
    (root / t1w_name("01")).symlink_to(store / "MD5E-s1.nii.gz")
    (root / "sub-02").symlink_to(store / "person")
    assert [(scan.stem, scan.metadata) for scan in find(root)] == [("sub-01", {"EchoTime": 1}), ("sub-02", {})]


def test_a_bad_sidecar_fails_only_its_own_scan(tmp_path):
    root = make_dataset(tmp_path, {**{t1w_name(n): None for n in "abc"}, "sub-b/anat/sub-b_T1w.json": "{"})
    (root / "sub-c/anat/sub-c_T1w.json").symlink_to("unfetched")
    good, broken, _ = find(root)
    assert good.metadata == {}
    with pytest.raises(DataError, match=r"sub-b_T1w\.json"):
        _ = broken.metadata


def test_other_peoples_folders_are_not_opened(tmp_path, monkeypatch):
    root, opened, iterdir = make_dataset(tmp_path, {t1w_name(n): None for n in "abc"}), [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda path: opened.append(path) or iterdir(path))
    assert stems(find(root, participant_label=("b",))) == ["sub-b"]
    assert set(opened) == {root, root / "sub-b", root / "sub-b/anat"}


@pytest.mark.parametrize("filters", [[], {"session": "1"}, {"t1w": "1"}, {"t1w": {"ses": "1"}}, {"t1w": {"run": {}}}])
def test_a_malformed_filter_file_is_a_usage_error(dataset, filters):
    with pytest.raises(UsageError, match=r"filters\.json"):
        find(dataset, filters)


JSON = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=3)


@given(st.dictionaries(st.sampled_from(["run", "session", "extension", "x"]), JSON))
def test_any_query_selects_or_is_refused(dataset, query):
    try:
        assert set(stems(find(dataset, {"t1w": query}))) <= set(stems(find(dataset)))
    except UsageError as error:
        assert "filters.json" in str(error)


def paired(root, t1w_sessions, asl_session, files=()):
    images = {f"sub-a/ses-{s}/anat/sub-a_ses-{s}_T1w.nii": None for s in t1w_sessions}
    images[f"sub-a/ses-{asl_session}/perf/sub-a_ses-{asl_session}_asl.nii"] = None
    *t1ws, asl = sorted(find(make_dataset(root, images | dict(files))), key=lambda scan: scan.suffix)
    t1w = nearest_in_time(asl, t1ws)
    return t1w and t1w.session


@pytest.mark.parametrize(
    ("t1ws", "asl", "expected"),
    [("123", 2, "2"), ("13", 2, "1"), ((1, 9), 10, "9"), (("bl", "M36"), "M06", "bl"), ("5", 1, "5"), ("", 1, None)],
)
def test_asl_takes_the_nearest_in_time_by_session_order(tmp_path, t1ws, asl, expected):
    assert paired(tmp_path, t1ws, asl) == expected


def test_acquisition_times_come_before_session_order(tmp_path):
    files = {
        "sub-a/sub-a_sessions.tsv": "session_id\tacq_time\nses-1\t2015-01-01\nses-2\tn/a\nses-3\t2020-02-01T10:00Z\n",
        "sub-a/ses-2/sub-a_ses-2_scans.tsv": "filename\tacq_time\nperf/sub-a_ses-2_asl.nii\t2020-01-01T09:00:00\n",
    }
    assert paired(tmp_path, "13", 2, files) == "3"


def test_a_unit1_image_stands_in_only_where_its_session_has_no_t1w(tmp_path):
    names = ["ses-1/anat/sub-01_ses-1_T1w", "ses-1/anat/sub-01_ses-1_UNIT1", "ses-2/anat/sub-01_ses-2_UNIT1"]
    files = {f"sub-01/{name}.nii.gz": None for name in names}
    root = make_dataset(tmp_path, files | {"T1w.json": {"EchoTime": 1}, "UNIT1.json": {"EchoTime": 2}})
    scans = find(root)
    assert [(s.suffix, s.raw_suffix, s.metadata["EchoTime"]) for s in scans] == [("T1w", "T1w", 1), ("T1w", "UNIT1", 2)]
    assert scans[1].prefix(Path("out")) == Path("out/sub-01/ses-2/anat/sub-01_ses-2")
    assert not sessions_without_t1w(Selection(root), scans)
    assert [scan.raw_suffix for scan in find(root, {"t1w": {"suffix": "UNIT1"}})] == ["UNIT1"] * 2
    assert [scan.session for scan in find(root, {"t1w": {"session": "1"}})] == ["1"]
