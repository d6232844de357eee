"""TemplateFlow's real client, on a local home whose "asymmetric" template is ours, moved by a known shift."""

import functools
import http.server
import json
import os
import threading

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_app.anatomy.inputs import templateflow
from bids_app.anatomy.inputs.spaces import prepare_parcellations, prepare_spaces
from bids_app.anatomy.outputs.stored import StoredAnatomy
from bids_app.derivatives.regions import read_values
from bids_app.errors import MissingInputError, UsageError
from bids_app.imaging.resample import resample
from bids_app.imaging.volume import Volume, apply_matrix, scaling
from bids_app.io.images import write_image
from bids_app.quantities import VOLUME
from bids_app.settings import Settings
from bids_app.templates.builtin import load_template
from tests.datasets import morphoflow

SPACE = "MNI152NLin2009cAsym"
SHIFT_MM = np.array([12.0, -7.0, 5.0])
PARCELS = {"Left Thalamus": 10, "Right Putamen": 51}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home, template = tmp_path_factory.mktemp("templateflow"), load_template()
    grid, stem = template.t1w.grid.with_spacing(2.0), home / f"tpl-{SPACE}/tpl-{SPACE}"
    labels = resample(template.labels, grid, order=0).data
    images = {"T1w": resample(template.t1w, grid).data, "atlas-Deep_desc-two_dseg": labels * np.isin(labels, [10, 51])}
    for name, data in images.items():
        write_image(
            stem.with_name(f"{stem.name}_res-02_{name}.nii.gz"), Volume(data, scaling(1, SHIFT_MM) @ grid.affine)
        )
    stem.with_name(f"{stem.name}_res-01_T1w.nii.gz").touch()  # listed, but not fetched
    rows = "".join(f"{label}\t{name}\n" for name, label in PARCELS.items())
    stem.with_name(f"{stem.name}_atlas-Deep_dseg.tsv").write_text(f"index\tname\n{rows}")
    return home


@pytest.fixture
def server(home, tmp_path):
    """Stands in for TemplateFlow's server, and serves `tmp_path`."""
    os.environ["TEMPLATEFLOW_HOME"] = str(home)
    templateflow._client.cache_clear()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        templateflow._client().cache.config.s3_root = f"http://127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


def test_a_scan_reaches_another_space_and_its_atlas(processed_study, home, tmp_path):
    options = ["--output-space", SPACE, "--parcellation", f"{SPACE}:Deep:two", "--cache-dir", tmp_path / "cache"]
    arguments = [processed_study / "bids", tmp_path / "out", "participant", "--participant-label", "001", *options]
    environment = {**os.environ, "TEMPLATEFLOW_HOME": str(home)}
    first, second = (morphoflow(*arguments, "--no-report", env=environment) for _ in range(2))
    assert (first.returncode, second.returncode) == (0, 0), first.stderr
    assert (first.stderr.count("Registering"), second.stderr.count("Registering")) == (1, 0)
    assert "0 to process" in second.stderr

    stored = StoredAnatomy(tmp_path / "out/sub-001/anat/sub-001")
    points = apply_matrix(load_template().gm.affine, np.argwhere(load_template().gm.data > 0.9)[::100])
    error_mm = np.linalg.norm(stored.space_to_scan(SPACE)(points + SHIFT_MM) - stored.template_to_scan(points), axis=1)
    assert np.median(error_mm) < 0.7
    modulated = nib.load(f"{stored.prefix}_space-{SPACE}_res-02_label-GM_desc-modulated_probseg.nii.gz")
    assert modulated.get_fdata().sum() * 0.008 == pytest.approx(
        read_values(stored.prefix, VOLUME)["volume_ml"]["total_gm"], rel=0.01
    )

    volumes = pd.read_csv(f"{stored.prefix}_seg-Deeptwo_volumes.tsv", sep="\t", index_col="name").volume_ml
    truth = pd.read_table(processed_study / "bids/derivatives/truth/volumes.tsv").iloc[0]
    assert volumes.to_dict() == pytest.approx(truth[["left_thalamus", "right_putamen"]].to_dict(), 0.2)
    assert SPACE in json.loads((stored.prefix.parent / "sub-001_seg-Deeptwo_volumes.json").read_text())["Description"]
    perf = tmp_path / "out/sub-001/perf"
    assert set(pd.read_csv(perf / "sub-001_seg-Deeptwo_cbf.tsv", sep="\t").name) >= set(volumes.index)
    assert any(perf.glob(f"*_space-{SPACE}_res-02_*cbf.nii.gz"))


def test_with_no_network_the_error_says_how_to_fetch(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(MissingInputError, match=rf"api\.get\('{SPACE}'.*resolution=1\).*TEMPLATEFLOW_HOME"):
        templateflow.template_image(SPACE, 1)


@pytest.mark.parametrize("fetched_bytes", [0, 10, 5000])
def test_a_listed_or_half_fetched_file_is_downloaded(server, home, tmp_path, fetched_bytes):
    name, whole = "tpl-Other/tpl-Other_res-1_T1w.nii.gz", next(home.glob("*/*res-02_T1w.nii.gz")).read_bytes()
    for folder, content in {home: whole[:fetched_bytes], tmp_path: whole}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    assert templateflow.template_image("Other").read_bytes() == whole


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"output_space": ("Nowhere",)}, f"no template Nowhere.*{SPACE}"),
        ({"output_space": ("../x",)}, "TEMPLATE:res-N"),
        ({"parcellation": (f"{SPACE}:Deep",)}, "It has: Deep:two"),
        ({"parcellation": (f"{SPACE}:../x",)}, "TEMPLATE:ATLAS"),
    ],
)
def test_a_wrong_name_is_answered_with_the_right_ones(server, tmp_path, options, cause):
    settings = Settings(tmp_path, tmp_path, **options)
    with pytest.raises(UsageError, match=cause):
        prepare_spaces(settings)
        prepare_parcellations(settings)
