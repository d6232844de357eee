"""Whatever disturbs a group run, the last whole results stay, and nothing half new passes for whole."""

import os
import resource
import shutil
import signal

import psutil
import pytest

from tests.cohorts import group_results, healthy
from tests.datasets import COMMAND, make_dataset, morphoflow, wait_until
from tests.test_disturbed_runs import is_running, started


@pytest.fixture(scope="module")
def table_study(tmp_path_factory):
    """The arguments of a group run on a table, but for its output folder; and an undisturbed run's output."""
    root = tmp_path_factory.mktemp("table")
    table = healthy(60).assign(group=["CN", "AD", "FTD"] * 20)
    bids = make_dataset(root / "bids", {"table.tsv": table.to_csv(sep="\t", index=False)})
    options = ["group", "--measures", bids / "table.tsv", "--permutations", 200, "--nprocs", 2]
    assert morphoflow(bids, root / "out", *options).returncode == 0
    return bids, options, root / "out"


def test_a_group_run_that_is_killed_leaves_the_last_results_and_is_made_good(table_study, tmp_path):
    bids, options, undisturbed = table_study
    out = shutil.copytree(undisturbed, tmp_path / "out")
    stages = [
        ("measures.tsv", lambda run: run.kill()),
        ("model/norms.json", lambda run: os.killpg(run.pid, signal.SIGINT)),
        ("model/classifiers/*", lambda run: run.kill()),
    ]
    for sign, disturb in stages:
        for stale in out.glob(f"group/.new/group/{sign}"):  # the last run may have got further before it was stopped
            stale.unlink()
        with started(*COMMAND, bids, out, *options, "--norm-model", "linear") as run:
            wait_until(lambda: any(out.glob(f"group/.new/group/{sign}")))  # noqa: B023
            run.send_signal(signal.SIGSTOP)  # or it could finish while a slow machine lists its workers
            workers = psutil.Process(run.pid).children(recursive=True)
            disturb(run)
            run.send_signal(signal.SIGCONT)
            assert run.wait() != 0
            wait_until(lambda: not any(map(is_running, workers)), 20)  # noqa: B023
        assert group_results(out) == group_results(undisturbed)
    assert morphoflow(bids, out, *options).returncode == 0
    now, then = group_results(out), group_results(undisturbed)
    assert now.keys() == then.keys()
    assert all(now[name] == then[name] for name in now.keys() - {"group.html"})
    assert not (out / "group/.new").exists()


def test_a_disk_that_fills_up_at_group_level_leaves_no_model_to_score_with(table_study, tmp_path):
    bids, options, undisturbed = table_study
    most_bytes = (undisturbed / "group/predictions.tsv").stat().st_size - 1
    full = morphoflow(
        bids,
        tmp_path / "out",
        *options,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes)),
    )
    assert full.returncode == 74
    assert not (tmp_path / "out/group/predictions.tsv").exists()
    scored = morphoflow(bids, tmp_path / "scored", *options, "--reference", tmp_path / "out")
    assert (scored.returncode, "is incomplete" in scored.stderr) == (65, True)
