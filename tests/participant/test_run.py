"""The participant level's outputs, as users' other tools see them."""

import json
import shutil
import subprocess
from dataclasses import replace
from fnmatch import fnmatch

import ants
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from bids import BIDSLayout
from bidsschematools.schema import load_schema

from bids_app.anatomy import run as anatomy_run
from bids_app.anatomy.outputs.stored import StoredAnatomy
from bids_app.errors import MorphoflowError
from bids_app.imaging.resample import resample
from bids_app.imaging.volume import apply_matrix
from bids_app.io.images import read_volume, write_image
from bids_app.participant.run import run_participant
from bids_app.settings import Settings
from bids_app.templates.builtin import TEMPLATE_NAME, load_template
from tests.datasets import BIN, ENVIRONMENT, REPOSITORY, make_dataset, morphoflow, results, t1w_name

NATIVE_IMAGES = ["desc-preproc_T1w", "desc-icv_mask", "seg-structures_dseg"]
NATIVE_IMAGES += [f"label-{tissue}_probseg" for tissue in ("GM", "WM", "CSF")]
VOLUMES = "sub-001/anat/sub-001_seg-structures_volumes.tsv"


@pytest.fixture
def output(processed_study):
    return lambda ending: processed_study / "out/sub-001/anat" / f"sub-001_{ending}"


@pytest.fixture
def stored(processed_study):
    return StoredAnatomy(processed_study / "out/sub-001/anat/sub-001")


@pytest.mark.parametrize("name", NATIVE_IMAGES)
def test_native_images_are_integers_on_the_source_grid(processed_study, output, name):
    source, image = nib.load(processed_study / "bids" / t1w_name("001")), nib.load(output(f"{name}.nii.gz"))
    assert (image.shape, image.get_data_dtype().kind in "iu") == (source.shape, True)
    np.testing.assert_array_equal(image.affine, source.affine)
    assert json.loads(output(f"{name}.json").read_text())["Sources"] == [f"bids:raw:{t1w_name('001')}"]


def test_the_files_agree_with_each_other(output):
    def millilitres(path):
        image = nib.load(path)
        return image.get_fdata().sum() * abs(np.linalg.det(image.affine)) / 1000

    table = pd.read_csv(output("seg-structures_volumes.tsv"), sep="\t", index_col="name")
    tissues = sum(nib.load(output(f"{name}.nii.gz")).get_fdata() for name in NATIVE_IMAGES[3:])
    np.testing.assert_allclose(tissues, nib.load(output("desc-icv_mask.nii.gz")).get_fdata(), atol=1e-6)
    np.testing.assert_allclose(table.percent_icv, 100 * table.volume_ml / table.volume_ml.icv, rtol=1e-6)
    assert millilitres(output("desc-icv_mask.nii.gz")) == pytest.approx(table.volume_ml.icv, rel=1e-4)
    assert millilitres(output("label-GM_probseg.nii.gz")) == pytest.approx(table.volume_ml.total_gm, rel=1e-3)
    (modulated,) = output("").parent.glob(f"*_space-{TEMPLATE_NAME}_*_label-GM_desc-modulated_probseg.nii.gz")
    assert millilitres(modulated) == pytest.approx(table.volume_ml.total_gm, rel=0.01)
    names = pd.read_csv(output("seg-structures_dseg.tsv"), sep="\t", index_col="index").name
    assert (names[17], names[53]) == ("left_hippocampus", "right_hippocampus")


@pytest.mark.parametrize("direction", ["to template", "to scan"])
def test_ants_reproduces_our_resampling_over_the_whole_image(tmp_path, output, stored, direction):
    template = load_template()
    if direction == "to template":
        moving, fixed, transform = stored.corrected, stored.modulated_gm, stored.template_to_scan
        field = output(f"from-T1w_to-{TEMPLATE_NAME}_mode-image_xfm.nii.gz")
    else:
        moving, fixed, transform = template.t1w, stored.corrected, stored.scan_to_template
        field = output(f"from-{TEMPLATE_NAME}_to-T1w_mode-image_xfm.nii.gz")
    images = {}
    for name, volume in {"fixed": fixed, "moving": moving}.items():
        write_image(tmp_path / f"{name}.nii.gz", volume)
        images[name] = ants.image_read(str(tmp_path / f"{name}.nii.gz"))
    theirs = ants.apply_transforms(**images, transformlist=[str(field)]).numpy()
    ours = resample(moving, fixed.grid, transform).data
    assert np.percentile(abs(theirs - ours), 99.9) < 0.001 * ours.max()
    if direction == "to scan":  # and the file brings the template onto the head, not merely somewhere
        head = stored.icv_mask.placed_on(fixed.grid).data
        assert np.corrcoef(theirs[head], fixed.data[head])[0, 1] > 0.8


def test_the_stored_transforms_undo_each_other(stored):
    points = apply_matrix(stored.gm.affine, np.argwhere(stored.gm.data + stored.wm.data > 0.5))
    error_mm = np.linalg.norm(stored.template_to_scan(stored.scan_to_template(points)) - points, axis=1)
    assert np.percentile(error_mm, 99) < 0.5


@pytest.mark.parametrize("folder", ["bids", "out"])
def test_the_official_validator_finds_no_error(processed_study, folder):
    command = [BIN / "bids-validator-deno", processed_study / folder, "--format", "json"]
    report = json.loads(subprocess.run(command, capture_output=True, env=ENVIRONMENT).stdout)
    assert [issue for issue in report["issues"]["issues"] if issue["severity"] == "error"] == []
    assert report["summary"]["subjects"]


def test_bidsignore_hides_only_what_bids_has_no_name_for(processed_study, tmp_path):
    suffixes = {suffix.value for suffix in load_schema().objects.suffixes.values()}
    patterns = (processed_study / "out/.bidsignore").read_text().split()
    assert not [name for name in suffixes for pattern in patterns if fnmatch(f"sub-1_{name}.nii.gz", pattern)]
    assert not {f"{folder}/" for folder in load_schema().rules.directories.derivative} & set(patterns)


def test_images_that_the_validator_does_not_see_have_the_metadata_that_bids_requires(processed_study):
    out = processed_study / "out"
    for path in out.glob("sub-001/*/*.nii.gz"):
        sidecar = json.loads(path.with_name(path.name.replace(".nii.gz", ".json")).read_text())
        assert path.name.endswith(("seg.nii.gz", "mask.nii.gz")) or isinstance(sidecar["SkullStripped"], bool), path
        assert "_res-" not in path.name or sidecar["Resolution"]
        if "_space-T1w" in path.name:
            reference = nib.load(out / sidecar["SpatialReference"].removeprefix("bids::"))
            np.testing.assert_allclose(nib.load(path).affine, reference.affine, atol=1e-4)
        in_template = f"_space-{TEMPLATE_NAME}" in path.name or f"_to-{TEMPLATE_NAME}" in path.name
        assert (nib.load(path).header.get_value_label("sform_code") == "mni") == in_template


@pytest.mark.parametrize("change", ["options", "input"])
def test_flow_is_not_measured_on_the_template_because_a_t1w_scan_ran_out_of_memory(
    processed_study, tmp_path, monkeypatch, change
):
    def exhaust(*_, **__):
        raise MemoryError

    study = shutil.copytree(processed_study, tmp_path / "study")
    monkeypatch.setattr(anatomy_run, "process", exhaust)
    settings = Settings(study / "bids", study / "out", participant_label=("001",), no_report=True)
    if change == "options":
        settings = replace(settings, bias="n4")
    else:
        (study / "bids/sub-001/sub-001_T1w.json").write_text('{"EchoTime": 0.004}')
    with pytest.raises(MorphoflowError, match="builds on sub-001_T1w") as raised:
        run_participant(settings)
    assert raised.value.exit_code == 75
    changed = {name for name, _ in results(study / "out").items() - results(processed_study / "out").items()}
    assert changed == (set() if change == "options" else {"sub-001/anat/sub-001_qc.json"})


def test_pybids_can_query_the_outputs(processed_study, output):
    layout = BIDSLayout(processed_study / "out", is_derivative=True)
    (found,) = layout.get(subject="001", suffix="probseg", label="GM", space=None, extension=".nii.gz")
    assert (found.path, found.get_metadata()["Units"]) == (str(output("label-GM_probseg.nii.gz")), "fraction")
    assert len(layout.get(suffix="cbf", desc=None, extension=".nii.gz")) == 2


def test_a_second_run_redoes_only_what_changed(processed_study, tmp_path):
    study = shutil.copytree(processed_study, tmp_path / "study")

    def rewritten(*options):
        paths = [*study.glob("out/**/*_qc.json"), *study.glob("out/*.html")]
        before = [path.stat().st_mtime_ns for path in paths]
        assert morphoflow(study / "bids", study / "out", "participant", *options).returncode == 0
        after = [path.exists() and path.stat().st_mtime_ns for path in paths]
        return {str(p.relative_to(study / "out")) for p, a, b in zip(paths, before, after, strict=True) if a != b}

    assert rewritten() == rewritten("--no-report") == set()
    changed = rewritten("--m0-scale", "1.1", "--participant-label", "002", "--no-report")
    assert changed == {"sub-002/perf/sub-002_qc.json", "sub-002.html"}
    assert not (study / "out/sub-002.html").exists()


def test_bad_scans_are_listed_and_the_others_finish(processed_study, tmp_path):
    good = (processed_study / "bids" / t1w_name("001")).read_bytes()
    files = {t1w_name("cut"): good[: len(good) // 2], t1w_name("good"): good, "sub-none/func/x.txt": ""}
    files |= {t1w_name(name): None for name in ("flat", "zero", "twice")} | {t1w_name("twice")[:-3]: None}
    bids = make_dataset(tmp_path / "bids", files)
    volume = read_volume(bids / t1w_name("good"))
    nib.Nifti1Image(volume.data[:, :, 30], volume.affine).to_filename(bids / t1w_name("flat"))
    write_image(bids / t1w_name("zero"), volume.with_data(volume.data * 0))

    run = morphoflow(bids, tmp_path / "out", "participant")
    assert run.returncode == 65
    causes = {"cut": "truncated", "flat": "2D", "twice": "same outputs", "zero": "empty"}
    for line, (name, cause) in zip(run.stderr.splitlines()[-4:], causes.items(), strict=True):
        assert f"sub-{name}_T1w.nii" in line and cause in line
        assert [path.name for path in tmp_path.glob(f"out/sub-{name}/anat/sub-*")] == [f"sub-{name}_qc.json"]
        assert cause in (tmp_path / f"out/sub-{name}.html").read_text()
    assert "sub-none has no selected T1w" in run.stderr
    assert "Traceback" not in run.stderr and "Done" not in run.stderr
    volumes = tmp_path / "out/sub-good/anat/sub-good_seg-structures_volumes.tsv"
    assert volumes.read_text() == (processed_study / "out" / VOLUMES).read_text()


def test_boutiques_runs_an_invocation(processed_study, tmp_path):
    invocation = {"InputDataset": [str(processed_study / "bids")], "OutputLocation": "my results"}
    invocation |= {"AnalysisLevel": "subject", "SubjectLabel": ["001"], "AnatOnly": True, "NoReport": True}
    (tmp_path / "invocation.json").write_text(json.dumps(invocation))
    command = ["bosh", "exec", "launch", "--skip-data-collection", REPOSITORY / "descriptor.json", "invocation.json"]
    subprocess.run(command, cwd=tmp_path, env=ENVIRONMENT, check=True)
    assert results(tmp_path / "my results").items() <= results(processed_study / "out").items()
    assert (tmp_path / "my results" / VOLUMES).exists()


def test_brainlife_runs_a_t1w_with_an_asl_scan(processed_study, tmp_path):
    anat, perf = (processed_study / f"bids/sub-001/{kind}/sub-001" for kind in ("anat", "perf"))
    layout = BIDSLayout(processed_study / "bids")
    config = {"t1": f"{anat}_T1w.nii.gz", "asl": f"{perf}_asl.nii.gz", "m0scan": f"{perf}_m0scan.nii.gz"}
    inputs = [{"id": key, "meta": {**layout.get_metadata(path), "subject": "A_1"}} for key, path in config.items()]
    config |= {"aslcontext": layout.get(suffix="aslcontext")[0].path, "_inputs": inputs, "bias": "polynomial"}

    def run(**changes):
        (tmp_path / "config.json").write_text(json.dumps(config | changes))
        status = subprocess.run([REPOSITORY / "main"], cwd=tmp_path, env=ENVIRONMENT).returncode
        return status, json.loads((tmp_path / "product.json").read_text())["brainlife"]

    status, messages = run()
    assert (status, len(messages)) == (0, 2)
    assert {message["type"] for message in messages} <= {"success", "warning"}
    flow = (tmp_path / "derivatives/sub-A1/perf/sub-A1_seg-structures_cbf.tsv").read_text()
    assert flow == (processed_study / "out/sub-001/perf/sub-001_seg-structures_cbf.tsv").read_text()
    assert run(t1="absent.nii") == (66, [{"type": "error", "msg": "absent.nii does not exist. Check the path."}])
