import re

import numpy as np
import pytest

from bids_app.cohort.sources.freesurfer import read_freesurfer
from bids_app.errors import MissingInputError
from bids_app.templates.structures import LABELS, PARCELS
from tests.cohorts import HEAD, aseg
from tests.datasets import make_dataset

# Schmitter 2015, section 4.1
TEMPORAL = "superiortemporal middletemporal inferiortemporal transversetemporal bankssts"
TEMPORAL += " fusiform entorhinal temporalpole parahippocampal"


def first_row(source):
    return dict(zip(source.table.names, source.table.values[0], strict=True))


@pytest.mark.parametrize(("version", "tool"), [("5.1", "5.1"), ("5.3", "5.3"), ("6.0", "6"), ("7.0", "7")])
def test_real_files(shared_data, version, tool):
    folder = shared_data / "tables" / "freesurfer" / version
    source = read_freesurfer(folder)
    found, text = first_row(source), next(folder.glob("*/stats/aseg.stats")).read_text()
    rows = {name: float(mm3) / 1000 for mm3, name in re.findall(r"^ *\d+ +\d+ +\d+ +(\S+) +(\S+)", text, re.M)}
    parcels = [line.split() for line in next(folder.glob("*/stats/rh.aparc.stats")).read_text().splitlines()]
    assert source.table.provenance == {"tool": f"FreeSurfer {tool}", "the atlas of thickness": "Desikan-Killiany"}
    assert found["icv"] == pytest.approx(float(re.search(r"Intracranial Volume, ([\d.]+)", text)[1]) / 1000)
    assert found["hippocampus"] == pytest.approx(rows["Left-Hippocampus"] + rows["Right-Hippocampus"])
    assert found["left_thalamus"] == rows.get("Left-Thalamus", rows.get("Left-Thalamus-Proper"))
    assert found["total_csf"] == pytest.approx(sum(v for k, v in rows.items() if re.search("Ventricle|Vent$|CSF", k)))
    assert found["right_temporal_gm"] == pytest.approx(
        sum(int(p[3]) for p in parcels if p[0] in TEMPORAL.split()) / 1000
    )
    assert 300 < found["total_wm"] < found["total_gm"] < 750
    assert found["brain"] == pytest.approx(found["total_gm"] + found["total_wm"])
    assert found["right_middle_temporal_thickness"] == next(float(p[4]) for p in parcels if p[0] == "middletemporal")
    area, mm = np.array([(p[2], p[4]) for p in parcels if p[0] in TEMPORAL.split()], float).T
    assert found["right_temporal_gm_thickness"] == pytest.approx(np.average(mm, weights=area))
    if stated := next((float(p[-2][:-1]) for p in parcels if "MeanThickness," in p), None):
        assert found["right_cortex_thickness"] == pytest.approx(stated, abs=0.03)


def surfaces(subject, atlas, mm, empty=""):
    names = (name.replace("_", "") for names in PARCELS.values() for name in names)
    rows = "".join(f"{name} 2000 {'0 0.000' if name == empty else f'900 {mm}'}\n" for name in names)
    text = f"# ColHeaders StructName GrayVol SurfArea ThickAvg\n{rows}"
    files = {f"{subject}/stats/{h}.{atlas}.stats": text for h in ("lh", "rh")}
    return {f"{subject}/stats/aseg.stats": aseg([17, 53]), **files}


def test_thickness_comes_from_one_atlas_for_everyone(tmp_path):
    make_dataset(tmp_path, surfaces("a", "aparc", 2.0) | surfaces("a", "aparc.DKTatlas", 3.0))
    assert first_row(read_freesurfer(tmp_path))["ad_signature_thickness"] == 3
    table = read_freesurfer(make_dataset(tmp_path, surfaces("b", "aparc", 2.5, empty="entorhinal"))).table
    np.testing.assert_allclose(table.column("cortex_thickness"), [2, 2.5])
    np.testing.assert_array_equal(table.column("ad_signature_thickness"), [2, np.nan])


def test_two_versions_of_fastsurfer_conflict(tmp_path):
    def subjects(**versions):
        files = {f"{k}/stats/aseg+DKT.stats": aseg([17], f"# FastSurfer_version {v}\n") for k, v in versions.items()}
        return read_freesurfer(make_dataset(tmp_path, files))

    assert subjects(a="2.2.0", b="2.2.1").table.provenance == {"tool": "FastSurfer 2.2 without surfaces"}
    assert "mixes versions" in subjects(c="2.3.3").conflicts[0]


def test_fastsurfer_without_surfaces_has_no_head_size(tmp_path):
    make_dataset(
        tmp_path, {"01/stats/aseg+DKT.stats": aseg(list(LABELS.values()), "# generating_program segstats.py\n")}
    )
    source = read_freesurfer(tmp_path)
    assert source.table.head_size is None
    assert first_row(source)["left_temporal_gm"] == sum(1000 + n for n in PARCELS["temporal"].values())


def test_fastsurfer_with_surfaces(tmp_path):
    rows = "".join(f"{name.replace('_', '')} 2000\n" for names in PARCELS.values() for name in names)
    files = {
        f"sub-1/ses-2/stats/{h}.aparc.DKTatlas.mapped.stats": f"# ColHeaders StructName GrayVol\n{rows}"
        for h in ("lh", "rh")
    }
    source = read_freesurfer(make_dataset(tmp_path, {**files, "sub-1/ses-2/stats/aseg.stats": aseg([17, 53])}))
    assert source.scans[0].key == ("sub-1", "ses-2")
    assert [first_row(source)[name] for name in ("icv", "hippocampus", "temporal_gm")] == [1500, 70, 28]


def test_unfinished_damaged_and_mixed_subjects(tmp_path):
    files = {
        "sub-1_ses-1/stats/aseg.stats": aseg([17, 53]),
        "sub-2/stats/aseg.stats": aseg([17], HEAD.replace("7.4.1", "8.0.0")),
        "sub-3/stats/aseg.stats": aseg([17, 53]).rpartition("1 53")[0],
        "sub-4/mri/orig.mgz": "",
        "fsaverage/mri/orig.mgz": "",
        "sub-1_ses-1.long.sub-1/stats/aseg.stats": aseg([17, 53]),
    }
    source = read_freesurfer(make_dataset(tmp_path, files))
    np.testing.assert_array_equal(source.table.column("hippocampus"), [70, np.nan])
    assert [item.participant for item in source.excluded if "no result" in item.reason] == ["sub-3", "sub-4"]
    assert "aparc" in source.excluded[0].reason
    assert "mixes versions" in source.conflicts[0]
    with pytest.raises(MissingInputError, match="no subject"):
        read_freesurfer(tmp_path / "sub-4")


def test_a_longitudinal_folder_stands_in_for_its_time_point_but_is_not_pooled_with_others(tmp_path):
    source = read_freesurfer(make_dataset(tmp_path, {"sub-1_ses-2.long.sub-1/stats/aseg.stats": aseg([17, 53])}))
    assert [scan.key for scan in source.scans] == [("sub-1", "ses-2")] and not source.conflicts
    mixed = read_freesurfer(make_dataset(tmp_path, {"sub-2/stats/aseg.stats": aseg([17, 53])}))
    assert "longitudinal stream" in mixed.conflicts[0]
