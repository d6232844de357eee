import multiprocessing
import subprocess
import sys
import threading
import time

import numba
import numpy as np
import pytest
from scipy import ndimage

from bids_app.imaging.filters import box_mean
from bids_app.imaging.threads import threaded_map, together

needs_two = pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="There is only one thread.")


@pytest.fixture
def one_thread():
    numba.set_num_threads(1)
    yield
    numba.set_num_threads(numba.config.NUMBA_NUM_THREADS)


def test_results_keep_their_order_when_tasks_share_work_in_turn():
    table = threaded_map(lambda row: threaded_map(lambda column: row * column, range(30)), range(40))
    assert table == np.outer(range(40), range(30)).tolist()
    assert together() == []


@needs_two
def test_two_tasks_run_at_once():
    both = threading.Barrier(2, timeout=60)
    assert sorted(together(both.wait, both.wait)) == [0, 1]


def test_numbas_limit_on_threads_holds(one_thread):
    def thread(_):
        time.sleep(0.005)
        return threading.get_ident()

    assert set(threaded_map(thread, range(8))) == {threading.get_ident()}


@needs_two
@pytest.mark.parametrize("in_caller", [True, False])
def test_a_failure_is_raised_once_the_other_task_has_ended(in_caller):
    caller, both, ended = threading.get_ident(), threading.Barrier(2, timeout=60), []

    def task():
        both.wait()
        if (threading.get_ident() == caller) == in_caller:
            raise KeyError
        time.sleep(0.05)
        ended.append(True)

    with pytest.raises(KeyError):
        together(task, task)
    assert ended == [True]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_process_that_forks_after_a_kernel_can_run_it_again():
    data = np.random.default_rng(0).random((20, 9, 8), np.float32)
    box_mean(data, 1)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        found = pool.apply_async(box_mean, (data, 1)).get(timeout=60)
    np.testing.assert_allclose(found, ndimage.uniform_filter(data, 3, mode="nearest"), atol=1e-6)


def test_a_thread_that_outlives_the_main_one_can_still_share_work():
    script = """
import threading
from bids_app.imaging.threads import threaded_map
threading.Thread(target=lambda: threading.main_thread().join() or print(threaded_map(abs, [-1, -2]))).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[1, 2]\n"
