import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from bids_app.dataset.discovery import Selection
from bids_app.dataset.scan import derivative
from bids_app.derivatives import records
from bids_app.derivatives.records import Job, find_records, read_record
from bids_app.derivatives.results import BasisChangedError, produce, record_failure
from bids_app.errors import DataError, MissingInputError
from bids_app.imaging.quality import Quality
from bids_app.io.images import read_volume
from bids_app.modalities import find_scans
from bids_app.quantities import FLOW, QUANTITIES, VOLUME
from tests.datasets import make_dataset, results, t1w_name

SIDECAR = "sub-01/anat/sub-01_T1w.json"


def jobs(root):
    scans = find_scans(Selection(root))
    return [Job(scan, scan.prefix(root / "out"), scan.files, {"bias": "polynomial"}, {}) for scan in scans]


def compute(out):
    volume = read_volume(out.job.scan.path)
    out.image("desc-part_mask", volume.crop((slice(1, 3),) * 3).reoriented(np.diag([-1, 1, -1, 1])), {"Units": "x"})
    out.verdict(Quality(warnings=("Noisy.",), metrics={"SNR": 3.0}), {})


@pytest.fixture
def job(tmp_path):
    (job,) = jobs(make_dataset(tmp_path, {t1w_name("01"): None, SIDECAR: {"EchoTime": 1}}))
    produce(job, compute, 2)
    assert job.is_done()
    return job


def test_an_output_lies_on_its_source_and_has_a_sidecar(job):
    source, written = nib.load(job.scan.path), nib.load(derivative(job.prefix, "desc-part_mask.nii.gz"))
    np.testing.assert_array_equal(written.affine, source.affine)
    np.testing.assert_array_equal(written.get_fdata(), np.pad(source.dataobj[1:3, 1:3, 1:3], [(1, 1), (1, 2), (1, 3)]))
    sidecar = json.loads(derivative(job.prefix, "desc-part_mask.json").read_text())
    assert (sidecar["Sources"], sidecar["Parameters"]) == ([f"bids:raw:{t1w_name('01')}"], job.parameters)
    assert list(read_record(job.prefix).qc.items())[:3] == [("Status", "warn"), ("Reasons", ["Noisy."]), ("SNR", 3)]


def test_a_replacement_of_the_same_size_and_date_is_noticed(job):
    path = job.scan.root / SIDECAR
    before = path.stat()
    path.write_text(path.read_text().replace("1", "2"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not job.is_done()
    assert read_record(job.prefix).outdated(job.scan.root) == f"{SIDECAR} was changed after processing"


def test_a_copied_study_stays_done(job, tmp_path_factory):
    assert jobs(shutil.copytree(job.scan.root, tmp_path_factory.mktemp("copy") / "bids"))[0].is_done()


def test_a_new_inherited_sidecar_is_noticed(job):
    assert not jobs(make_dataset(job.scan.root, {"T1w.json": {"InversionTime": 1}}))[0].is_done()


def test_other_options_or_another_method_are_noticed_but_not_another_release(job, monkeypatch):
    assert not replace(job, parameters={"bias": "n4"}).is_done()
    assert not replace(job, extras={"atlas_dir": "x"}).is_done()
    monkeypatch.setattr(records, "__version__", "99")
    monkeypatch.setitem(QUANTITIES, "flow", replace(FLOW, version="99"))
    assert job.is_done()
    monkeypatch.setitem(QUANTITIES, "volume", replace(VOLUME, version="99"))
    assert not job.is_done()


def test_two_suffixes_in_one_folder_keep_their_results_apart(job):
    path = make_dataset(job.scan.root, {"sub-01/anat/sub-01_FLAIR.nii.gz": None}) / "sub-01/anat/sub-01_FLAIR.nii.gz"
    flair = replace(job.scan, path=path, sidecars=())
    other = Job(flair, flair.prefix(job.scan.root / "out"), flair.files, {}, {})
    for each in (other, job):
        produce(each, compute, 1)
    assert job.is_done() and other.is_done()
    assert sorted(record.suffix for record in find_records(job.scan.root / "out")) == ["FLAIR", "T1w"]


@pytest.mark.parametrize("ending", ["desc-part_mask.nii.gz", "desc-part_mask.json", "qc.json"])
@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 20)])
def test_a_lost_or_cut_output_is_noticed(job, ending, damage):
    damage(derivative(job.prefix, ending))
    assert not job.is_done()


def test_a_removed_person_is_named(job):
    shutil.rmtree(job.scan.root / "sub-01")
    (record,) = find_records(job.scan.root / "out")
    assert "removed from the dataset" in record.outdated(job.scan.root)


def test_results_outlive_an_input_that_datalad_has_dropped(job):
    before = results(job.scan.root / "out")
    job.scan.path.unlink()
    job.scan.path.symlink_to("dropped")
    assert job.is_done()
    with pytest.raises(MissingInputError):
        produce(job, compute, 1)
    record_failure(job, "Not here.")
    assert results(job.scan.root / "out") == before


def fail(out):
    out.table("desc-new_volumes", {"name": ["a"]}, {})
    compute(out)
    raise DataError("Bad.")


def test_earlier_results_outlive_a_failure_with_the_same_inputs(job):
    before, other = results(job.scan.root / "out"), replace(job, parameters={"bias": "n4"})
    with pytest.raises(DataError):
        produce(other, fail, 1)
    record_failure(other, "Bad.")
    assert results(job.scan.root / "out") == before
    assert job.is_done() and not other.is_done()


def test_earlier_results_stand_until_the_new_are_whole_and_a_failed_verdict_is_whole(job):
    def judge(out):
        out.table("desc-new_volumes", {"name": ["a"]}, {})
        assert job.is_done() and not derivative(job.prefix, "desc-new_volumes.tsv").exists()
        out.verdict(Quality(failures=("Poor.",)), {})

    produce(job, judge, 1)
    names = sorted(name.rpartition("/sub-01_")[2] for name in results(job.scan.root / "out"))
    assert names == ["desc-new_volumes.json", "desc-new_volumes.tsv", "qc.json"]
    assert read_record(job.prefix).status == "fail"


def test_a_failure_on_a_changed_input_disowns_earlier_results_and_spares_the_scans_beside_it(job):
    files = {"sub-01/anat/sub-01_run-2_T1w.nii": None, SIDECAR: {"EchoTime": 2}}
    job, neighbour = sorted(jobs(make_dataset(job.scan.root, files)), key=lambda j: j.prefix)
    produce(neighbour, compute, 1)
    derivative(job.prefix, "zscores.tsv").touch()
    job.prefix.with_name(".partial-0123456789ab-.partial-0123456789ab-sub-01_desc-part_mask.nii.gz").touch()
    with pytest.raises(DataError):
        produce(job, fail, 1)
    record_failure(job, "Bad.")
    record = read_record(job.prefix)
    assert (record.status, record.reasons[0], record.complete, job.is_done()) == ("fail", "Bad.", False, False)
    assert "out of date" in record.reasons[1]
    names = sorted(name.rpartition("/")[2] for name in results(job.scan.root / "out") if "run-2" not in name)
    assert names == ["sub-01_desc-part_mask.json", "sub-01_desc-part_mask.nii.gz", "sub-01_qc.json"]
    assert neighbour.is_done()


def test_a_run_that_waited_for_another_does_not_redo_its_scan(tmp_path):
    (job,), computed = jobs(make_dataset(tmp_path, {t1w_name("01"): None})), []

    def slowly(out):
        computed.append(time.sleep(0.2))
        compute(out)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: produce(job, slowly, 1, needed=lambda: not job.is_done()), range(2)))
    assert len(computed) == 1


def test_results_stay_while_another_scan_builds_on_them(job):
    later, events = replace(job, prefix=job.prefix.with_name("sub-01_mod-FLAIR"), basis=job.prefix), []
    with ThreadPoolExecutor(1) as pool:

        def build(out):
            pool.submit(produce, replace(job, parameters={"bias": "n4"}), lambda o: events.append(compute(o)), 1)
            time.sleep(0.2)
            events.append("built")
            compute(out)

        produce(later, build, 1)
    assert events == ["built", None]
    with pytest.raises(BasisChangedError):
        produce(later, compute, 1)


@pytest.mark.parametrize(
    ("name", "code", "reference"),
    [
        ("space-T1w_cbf", 1, "bids::sub-01/anat/sub-01_desc-preproc_T1w.nii.gz"),
        ("space-MNI152NLin6Asym_res-2_cbf", 4, "tpl-MNI152NLin6Asym"),
        ("space-OASIS30ANTs_cbf", 5, "tpl-OASIS30ANTs"),
        ("from-T1w_to-MNI152NLin6Asym_mode-image_xfm", 4, "tpl-MNI152NLin6Asym"),
        ("from-MNI152NLin6Asym_to-T1w_mode-image_xfm", 1, "sub-01_desc-preproc_T1w.nii.gz"),
    ],
)
def test_an_image_says_which_space_it_is_in(job, name, code, reference):
    """nifti1.h has 1 for the scanner's space, 4 for MNI152 and 5 for another template's."""
    produce(job, lambda out: (out.image(name, read_volume(job.scan.path), {}), compute(out)), 1)
    header = nib.load(derivative(job.prefix, f"{name}.nii.gz")).header
    assert (header["sform_code"], header["qform_code"]) == (code, code)
    assert json.loads(derivative(job.prefix, f"{name}.json").read_text())["SpatialReference"].endswith(reference)


def test_a_newer_format_is_refused(job):
    path = derivative(job.prefix, "qc.json")
    path.write_text(path.read_text().replace('"FormatVersion": 1', '"FormatVersion": 2'))
    with pytest.raises(DataError, match=r"sub-01_qc\.json has format 2"):
        job.is_done()
