"""ASL scans from their files to their outputs."""

import json

import nibabel as nib
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from bids_app.anatomy.pipeline import measure_anatomy
from bids_app.api import measure_asl
from bids_app.dataset.discovery import Selection
from bids_app.errors import MorphoflowError, UsageError
from bids_app.imaging.resample import coarsen
from bids_app.imaging.volume import Grid, scaling
from bids_app.io.images import write_image
from bids_app.io.tables import read_table
from bids_app.modalities import find_scans
from bids_app.participant.run import run_participant
from bids_app.perfusion.inputs.series import open_asl
from bids_app.perfusion.run import measure_scan, target_anatomy
from bids_app.settings import Settings
from bids_app.templates.builtin import load_template
from tests.perfusion import phantom
from tests.perfusion.phantom import PAIRS, PCASL, pcasl_label, series_of, simple_series, volume_of, write_scan

TEMPLATE_SPACE = "space-MNI152NLin2009cSym_res-1p5"


def process(root, **options):
    run_participant(Settings(root / "bids", root / "out", nprocs=1, no_report=True, **options))
    return root / "out" / "sub-01" / "perf"


def flow_table(folder):
    table = read_table(folder / "sub-01_seg-structures_cbf.tsv", key=("name",))
    columns = ("cbf", "cbf_pvc", "cbf_relative", "coverage")
    return {column: dict(zip(table.text("name"), table.numbers(column), strict=True)) for column in columns}


def sidecar(folder, name):
    return json.loads((folder / f"sub-01_{name}.json").read_text())


def test_differences_at_many_delays_give_every_output(tmp_path):
    delays, types = [0, 0.5, 1.0, 1.5, 2.0], ["m0scan"] + ["deltam"] * 4
    # An average brain has no true tissue maps, so the flow is laid on those that its T1w gives.
    scan = coarsen(load_template().t1w, 2.0)
    shares = phantom.fractions(anatomy=measure_anatomy(scan))
    series = series_of([volume_of(k, pcasl_label(d), shares=shares) for k, d in zip(types, delays, strict=True)])
    source = nib.load(write_scan(tmp_path / "bids", series, types, PCASL | {"PostLabelingDelay": delays}))
    t1w = tmp_path / "bids" / "sub-01" / "anat" / "sub-01_T1w.nii.gz"
    write_image(t1w, scan)
    folder = process(tmp_path)

    for name in ("cbf", "desc-pvcGM_cbf", "desc-pvcWM_cbf", "att"):
        image = nib.load(folder / f"sub-01_{name}.nii.gz")
        assert image.shape == source.shape[:3]
        np.testing.assert_array_equal(image.affine, source.affine)
        assert np.isnan(image.get_fdata()[0, 0, 0])
    assert nib.load(folder / "sub-01_space-T1w_desc-pvcGM_cbf.nii.gz").shape == nib.load(t1w).shape
    table = flow_table(folder)
    for space in ("space-T1w", TEMPLATE_SPACE):
        warped = nib.load(folder / f"sub-01_{space}_desc-pvcGM_cbf.nii.gz").get_fdata()
        assert np.nanmedian(warped) == pytest.approx(table["cbf_pvc"]["total_gm"], rel=0.05)
    assert table["cbf_pvc"]["total_gm"] == pytest.approx(60, rel=0.1)
    qc = sidecar(folder, "qc")
    assert (qc["Status"], qc["TissueMaps"], qc["T1w"]) == ("pass", "T1w", "sub-01")
    assert qc["Acquisition"]["PostLabelingDelay"] == delays[1:]
    assert sidecar(folder, "cbf")["Constants"]["BloodT1"] == {"Value": 1.65, "Source": "default", "Units": "s"}


def test_without_a_t1w_or_an_m0_the_outputs_say_so(tmp_path):
    metadata = PCASL | {"M0Type": "Absent", "BackgroundSuppression": True}
    write_scan(tmp_path / "bids", simple_series(PAIRS[1:], static=0.1), PAIRS[1:], metadata)
    folder = process(tmp_path)
    assert not list(folder.glob("*space-T1w*")) + list(folder.glob("sub-01_cbf.*"))
    assert (folder / f"sub-01_{TEMPLATE_SPACE}_desc-pvcGMrelative_cbf.nii.gz").exists()
    described = sidecar(folder, "desc-relative_cbf")
    assert (described["Units"], described["TissueMaps"]) == ("arbitrary", "template")
    assert sidecar(folder, "qc")["Status"] == "warn"
    table = flow_table(folder)
    assert np.isnan([*table["cbf"].values(), *table["cbf_pvc"].values()]).all()
    assert table["cbf_relative"]["cortical_gm"] == pytest.approx(1, abs=0.02)
    motion = read_table(folder / "sub-01_desc-motion_timeseries.tsv", key=("volume",))
    assert motion.numbers("volume").tolist() == [0, 1, 2, 3]


def test_a_failed_verdict_fails_the_run(tmp_path):
    write_scan(tmp_path / "bids", simple_series(), ["m0scan"] + ["label", "control"] * 2)
    with pytest.raises(MorphoflowError, match="swapped"):
        process(tmp_path)


def test_the_papers_ge_scan_as_it_is_converted(tmp_path, shared_data):
    """Voxels of 1.9 x 1.9 x 4 mm that resolve less, in a difference that carries 32 times three excitations."""
    metadata = json.loads(next((shared_data / "asl" / "sidecars" / "asl001").rglob("*_asl.json")).read_text())
    grid = Grid((96, 110, 40), scaling(np.array([1.875, 1.875, 4]), np.array([-89.0, -120.0, -70.0])))
    sigma = np.sqrt(np.square(metadata["AcquisitionVoxelSize"]) - grid.spacing**2) / 2.355 / grid.spacing
    shares = gaussian_filter(phantom.fractions(grid=grid), (*sigma, 0))
    m0 = volume_of("m0scan", shares=shares) * (1 - np.exp(-2 / 1.2))
    difference = 96 * volume_of("deltam", pcasl_label(2.025, 1.45, 0.6, 1.6), shares=shares)
    path = write_scan(tmp_path, series_of([m0, difference], 10, grid), ["m0scan", "deltam"], metadata)
    assert measure_asl(path, asl_constants="ge").regions.cbf_pvc["total_gm"] == pytest.approx(60, rel=0.03)
    perfusion = measure_scan(open_asl(find_scans(Selection(tmp_path))[0]), target_anatomy(None)[0], "ge", None)
    assert (perfusion.constants["DifferenceScale"].value, perfusion.constants["M0RecoveryTime"].value) == (96, (2,))


def test_the_notebook_entry_names_what_it_needs(tmp_path):
    path = write_scan(tmp_path, simple_series())
    with pytest.raises(UsageError, match="asl_constants"):
        measure_asl(path, asl_constants="philips")
    with pytest.raises(UsageError, match="not an ASL scan of a BIDS dataset"):
        measure_asl(path.rename(tmp_path / "scan.nii.gz"))


@pytest.mark.parametrize("scale_slope", [0.008, None])
def test_philips_display_values_give_the_true_flow_or_only_a_relative_one(tmp_path, scale_slope):
    images = {"asl": (PAIRS[1:], 2.0, 0.010, 0.010), "m0scan": (["m0scan"], 3.5, 0.008, scale_slope)}
    for name, (types, rescale, scale, stated) in images.items():
        series = simple_series(types)
        fields = {"UsePhilipsFloatNotDisplayScaling": 0, "PhilipsRescaleSlope": rescale, "PhilipsScaleSlope": stated}
        fields |= {"M0Type": "Separate", "EchoTime": "short"}
        write_scan(
            tmp_path / "bids", series.with_data(series.data * rescale * scale), types, PCASL | fields, f"sub-01_{name}"
        )
    table = flow_table(process(tmp_path))
    assert table["cbf_pvc"]["total_gm"] == pytest.approx(60 if scale_slope else np.nan, rel=0.1, nan_ok=True)
    assert table["cbf_relative"]["cortical_gm"] == pytest.approx(1, abs=0.02)
