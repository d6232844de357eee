import logging
import os
import signal

import psutil
import pytest

from bids_app.errors import DataError, MorphoflowError
from bids_app.running import resources
from bids_app.running.failures import Failures
from bids_app.running.processes import WorkerKilledError
from bids_app.running.tasks import Workers
from bids_app.settings import Settings


def workers(**options):
    return Workers(Settings(None, None, **options).limits)


def act(item):
    if item == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if item == "bad":
        raise DataError("Bad.")
    return item, os.getpid(), os.environ.get("NUMBA_NUM_THREADS")


def test_a_lone_item_runs_in_this_process():
    with workers(nprocs=2) as pool:
        assert [pid for _, pid, _ in pool.map(act, [1], "")] == [os.getpid()]


def test_results_come_in_order_and_memory_bounds_the_workers():
    with workers(nprocs=4, mem_mb=2500) as pool:
        items, pids, threads = zip(*pool.map(act, range(20), "", task_mb=1000), strict=True)
    assert items == tuple(range(20))
    assert len(set(pids)) <= 2 and os.getpid() not in pids
    assert set(threads) == {"2"}
    assert not any(map(psutil.pid_exists, pids))


@pytest.mark.parametrize("nprocs", [1, 2])
def test_a_killed_worker_fails_only_its_own_item(nprocs):
    with workers(nprocs=nprocs) as pool:
        errors = {item: type(future.exception()) for item, future in pool.attempt(act, [1, "killed", "bad", 2], "")}
    assert errors == {1: type(None), "killed": WorkerKilledError, "bad": DataError, 2: type(None)}


def test_map_raises_the_first_failure():
    with workers(nprocs=2) as pool, pytest.raises(DataError):
        list(pool.map(act, [1, "bad", 2], ""))


def warn_and_act(item):
    logging.getLogger("bids_app.task").warning("%s is 100%% odd", item)
    return act(item)


def test_warnings_on_a_dask_worker_reach_the_user_whether_or_not_the_task_fails(caplog):
    distributed = pytest.importorskip("distributed")
    local = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**local) as cluster, workers(scheduler=cluster.scheduler_address) as pool:
        futures = dict(pool.attempt(warn_and_act, ["good", "bad"], ""))
    assert futures["good"].result()[1] != os.getpid() and isinstance(futures["bad"].exception(), DataError)
    assert sorted(line for line in caplog.messages if "odd" in line) == ["bad is 100% odd", "good is 100% odd"]


def test_a_crash_is_reported_by_the_log_and_the_status(caplog):
    failures = Failures()
    failures.add("a", DataError("Bad."))
    with pytest.raises(MorphoflowError) as raised:
        failures.raise_if_any()
    assert raised.value.exit_code == 65
    failures.add("b", ZeroDivisionError("oops"))
    with pytest.raises(MorphoflowError, match=r"a: Bad\.\n  b: Unexpected ZeroDivisionError") as raised:
        failures.raise_if_any()
    assert raised.value.exit_code == 1
    assert "ZeroDivisionError: oops" in caplog.text


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/job/task",
            {"job/cpu.max": "250000 100000", "job/memory.max": 2**29, "job/task/cpu.max": "max 100000"},
        ),
        (
            "3:cpu,cpuacct:/docker/id\n2:memory:/docker/id",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": 300000,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 2**29,
            },
        ),
    ],
)
def test_the_allocation_bounds_the_run_not_the_node(tmp_path, monkeypatch, own, files):
    for name, content in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content))
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert (resources.available_cpus(), resources.available_memory_mb()) == (3, 512)


@pytest.mark.parametrize(
    ("variables", "limits"),
    [
        ({"CPUS_PER_TASK": "2", "CPUS_ON_NODE": "8", "MEM_PER_NODE": "300"}, (2, 300)),
        ({"CPUS_ON_NODE": "3", "MEM_PER_CPU": "100"}, (3, 300)),
        ({"JOB_CPUS_PER_NODE": "4(x2),3", "MEM_PER_NODE": "1G"}, (4, 1024)),
        ({"CPUS_PER_TASK": "128", "MEM_PER_NODE": "0"}, (64, 4096)),  # 0 asks for all of the node
        ({"CPUS_PER_TASK": "", "CPUS_ON_NODE": "many", "MEM_PER_CPU": "100"}, (64, 4096)),
    ],
)
def test_slurms_variables_bound_a_job_that_nothing_confines(tmp_path, monkeypatch, variables, limits):
    monkeypatch.setattr(resources, "OWN_CGROUPS", tmp_path / "none")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(os, "sysconf", lambda _: 2**16)
    monkeypatch.setattr(os, "environ", {f"SLURM_{name}": value for name, value in variables.items()})
    assert Settings(None, None).limits[:2] == limits
