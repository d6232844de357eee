"""Whatever a file of ours holds, it gives a result or a clear error."""

import copy
import json
import random
import shutil
import tarfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from bids_app.classification.outputs.tables import read_scan_predictions
from bids_app.classification.store import SavedModel
from bids_app.derivatives.model import read_model_json, write_model_json
from bids_app.derivatives.records import find_records
from bids_app.errors import DataError
from bids_app.group import load_cohort, run_group
from bids_app.io.files import read_json, sha256, write_json
from bids_app.io.typed import read_matrix
from bids_app.norms.outputs import read_scan_scores
from bids_app.norms.section.person import age_charts
from bids_app.norms.store import read_norms
from tests.cohorts import healthy, process, processed_cohort, reasons, settings_for

ODD = [None, True, -1, 10**400, float("nan"), "", "text", "\ud800", [], [[1, 2], [3]], ["a"], {}, {"a": []}]


def places(value, place=()):
    """The way to each value within JSON, but for the later items of a list."""
    items = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    for key, item in items:
        yield (*place, key)
        yield from places(item, (*place, key))


def changed(content, place, change):
    """A copy in which `change(parent, key)` was done at this place."""
    parent = content = copy.deepcopy(content)
    for key in place[:-1]:
        parent = parent[key]
    change(parent, place[-1])
    return content


def mutants(content, each=3):
    """Copies without each value in turn, and with others in its place."""
    choose = random.Random(0).choice
    for place in places(content):
        yield changed(content, place, lambda parent, key: parent.pop(key))
        for _ in range(each):
            yield changed(content, place, lambda parent, key: parent.__setitem__(key, choose(ODD)))


@pytest.fixture(scope="module")
def released_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parents[1] / "released" / "format-1.tar.xz") as archive:
        archive.extractall(folder, [one for one in archive if "-model" in one.name], filter="data")
    return folder / "table-model"


@pytest.fixture
def model(released_model, tmp_path):
    return shutil.copytree(released_model, tmp_path / "model")


@pytest.fixture
def record(tmp_path):
    for person in (1, 2):
        process(tmp_path, f"sub-{person}", {"icv": 1500 + person, "hippocampus": 7 + person})
    return tmp_path / "out/sub-1/anat/sub-1_qc.json"


def test_any_record_gives_a_cohort_or_a_clear_error(tmp_path, record):
    for mutant in mutants(read_json(record)):
        record.write_text(json.dumps(mutant))
        with suppress(DataError):
            assert "sub-2" in load_cohort(settings_for(tmp_path)).people


@pytest.mark.parametrize("edit", [{"Status": "Fail"}, {"SkullStripped": "false"}, {"Reasons": "noisy"}])
def test_a_record_that_could_be_misread_does_not_count_and_is_named(tmp_path, record, edit, caplog):
    write_json(record, read_json(record) | edit)
    assert [found.participant for found in find_records(tmp_path / "out")] == ["2"]
    assert "no result" in reasons(load_cohort(settings_for(tmp_path)))["sub-1"]
    assert caplog.text.count(f"{record} is damaged") == 1


@pytest.mark.parametrize("value", ["high", [1, 2], {}, float("inf"), 1e308])
def test_a_metric_that_is_no_number_is_unknown(tmp_path, record, value):
    record.write_text(json.dumps(read_json(record) | {"SNR": value, "CNR": 2.5}))
    (found,) = find_records(tmp_path / "out", "1")
    assert (found.qc["SNR"], found.qc["CNR"]) == (None, 2.5)


def read_classifiers(folder):
    return list(SavedModel.read(folder).classifiers())


@pytest.mark.parametrize(("name", "read"), [("norms.json", read_norms), ("classifiers.json", read_classifiers)])
def test_any_model_with_a_right_checksum_is_read_or_refused_by_name(model, name, read):
    for mutant in mutants(read_model_json(model / name)):
        write_model_json(model / name, mutant)
        try:
            read(model)
        except DataError as error:
            assert str(model) in str(error) and "Copy the model again" in str(error)


def test_norms_with_any_array_cut_short_are_refused(model):
    content = read_model_json(model / "norms.json")
    family = content["measures"]["families"][1]
    arrays = [(part, name) for part in ("shape", "regression", "offsets") for name in family[part] if name != "fences"]
    for place in arrays:
        cut = changed(content, ("measures", "families", 1, *place), lambda parent, key: parent[key].pop())
        write_model_json(model / "norms.json", cut)
        with pytest.raises(DataError, match="do not fit together"):
            read_norms(model)


def test_classifiers_with_fewer_weights_than_features_are_refused(model):
    path, content = model / "classifiers/0.npz", read_model_json(model / "classifiers.json")
    with np.load(path) as arrays:
        cut = {name: array[:1] for name, array in arrays.items()}
    np.savez(path, **cut)
    content["checksums"]["0"] = sha256(path)
    write_model_json(model / "classifiers.json", content)
    with pytest.raises(DataError, match="do not fit together"):
        read_classifiers(model)


def test_a_classifier_that_has_lost_its_weights_is_refused(model):
    content = read_model_json(model / "classifiers.json")
    content["classifiers"][0]["classifiers"]["table"]["parts"].clear()
    write_model_json(model / "classifiers.json", content)
    with pytest.raises(DataError, match="do not fit together"):
        read_classifiers(model)


def test_what_is_read_from_json_can_be_written_and_computed_with(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"half": "a\ud800", "whole": "\U0001f600", "n": [10**400, 2**63 + 1]}))
    assert read_json(tmp_path / "a.json") == {"half": "a?", "whole": "\U0001f600", "n": [np.inf, 2**63 + 1]}


def test_any_scores_are_drawn_or_count_as_none(tmp_path, caplog):
    processed_cohort(tmp_path, healthy(8))
    run_group(settings_for(tmp_path))
    table = next(tmp_path.glob("out/sub-*/anat/*_zscores.tsv"))
    prefix, sidecar = table.with_name(table.name.removesuffix("_zscores.tsv")), table.with_suffix(".json")
    text, content = table.read_text(), read_json(sidecar)
    assert len(age_charts(*read_scan_scores(prefix))) == 1
    for old, new in (("\tz\t", "\tZ\t"), ("\tnormal", "\tfine"), ("hippocampus", "other")):
        table.write_text(text.replace(old, new))
        assert read_scan_scores(prefix) == ({}, {})
    assert caplog.text.count(f"{table} or its sidecar is damaged") == 1
    table.write_text(text)
    for mutant in mutants(content):
        sidecar.write_text(json.dumps(mutant))
        assert len(age_charts(*read_scan_scores(prefix))) <= 1


def test_a_record_with_an_unknown_option_does_not_count(tmp_path, record):
    record.write_text(record.read_text().replace("polynomial", "other"))
    assert [found.participant for found in find_records(tmp_path / "out")] == ["2"]


@pytest.mark.parametrize("matrix", [None, "x", [[1, 0], [0, 1]], np.zeros((4, 4)), np.eye(4) * 1e300])
def test_a_damaged_matrix_is_named(tmp_path, matrix):
    write_json(tmp_path / "a.json", {"Matrix": matrix})
    with pytest.raises(DataError, match=r"a\.json is damaged.*Delete it"):
        read_matrix(tmp_path / "a.json", "Matrix")


@pytest.mark.parametrize(("name", "value"), [("unit", 0), ("unit", 1e308), ("power", 1000), ("site_ratio", -1)])
def test_norms_with_an_impossible_number_are_refused(model, name, value):
    content = read_model_json(model / "norms.json")
    content["measures"]["families"][1]["shape"][name][0] = value
    write_model_json(model / "norms.json", content)
    with pytest.raises(DataError, match="do not fit together"):
        read_norms(model)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [("mask", lambda a: a[1:]), ("mask", np.invert), ("mask", np.float32), ("affine", lambda a: a[None])],
)
def test_voxels_that_are_not_those_of_the_weights_are_refused(released_model, tmp_path, name, spoil):
    folder = shutil.copytree(released_model.with_name("image-model"), tmp_path / "model")
    path, content = folder / "classifiers/space.npz", read_model_json(folder / "classifiers.json")
    applied = read_classifiers(folder)
    mask = SavedModel.read(folder).space(applied).mask
    arrays = {"mask": mask.data, "affine": mask.affine}
    np.savez(path, **arrays | {name: spoil(arrays[name])})
    content["checksums"]["space"] = sha256(path)
    write_model_json(folder / "classifiers.json", content)
    with pytest.raises(DataError, match="do not fit together"):
        SavedModel.read(folder).space(applied)


@pytest.mark.parametrize("spoil", [lambda array: array.astype(str), lambda array: array * np.nan, None])
def test_classifiers_whose_arrays_are_no_numbers_are_refused(model, spoil):
    path, content = model / "classifiers/0.npz", read_model_json(model / "classifiers.json")
    with np.load(path) as arrays:
        spoilt = {name: spoil(array) for name, array in arrays.items() if spoil}
    np.savez(path, **spoilt) if spoil else path.write_bytes(path.read_bytes()[:100])
    content["checksums"]["0"] = sha256(path)
    write_model_json(model / "classifiers.json", content)
    with pytest.raises(DataError, match="Copy the model again"):
        read_classifiers(model)


def test_predictions_may_lack_their_validation_but_not_their_probability(tmp_path):
    text = "contrast\tfeatures\tmodality\tpredicted\tprobability\tcaution\nAD:CN\tvbm\tgm\tAD\t0.9\tn/a\n"
    (tmp_path / "sub-1_predictions.tsv").write_text(text)
    assert np.isnan(read_scan_predictions(tmp_path / "sub-1")[0]["auc_high"])
    (tmp_path / "sub-1_predictions.tsv").write_text(text.replace("probability", "p"))
    with pytest.raises(DataError, match="has lost its column 'probability'"):
        read_scan_predictions(tmp_path / "sub-1")


def test_a_record_of_images_needs_their_voxel_size(tmp_path, record):
    content = read_json(record) | {"Segmentations": ["structures"]}
    content["Provenance"]["Outputs"]["sub-1_seg-structures_dseg.nii.gz"] = 1
    write_json(record, content)
    assert find_records(tmp_path / "out", "1")
    del content["Acquisition"]["VoxelSize"]
    write_json(record, content)
    assert not find_records(tmp_path / "out", "1")
