"""Each workaround in pyx/workarounds.pyx still takes effect. test_process.py has the forks."""

import os
import platform
import shutil
from pathlib import Path

import pytest
from support import SUPPORT
from support.extensions import compile_module
from support.processes import SANITIZED, in_new_process, linux

from thnn_cy._core import parallel

LOOP = Path(parallel.__file__).read_bytes()
pytestmark = [
    pytest.mark.slow,
    linux,
    pytest.mark.skipif(b"GOMP_parallel" not in LOOP, reason="needs GNU OpenMP"),
]


@pytest.fixture(scope="module")
def big_machine(tmp_path_factory):
    """The variables of a process that has 2 threads on what libgomp takes for 8 CPUs."""
    source = shutil.copy(SUPPORT / "big_machine.c", tmp_path_factory.mktemp("c"))
    preloaded = f"{os.environ.get('LD_PRELOAD', '')} {compile_module(Path(source))}"
    return {"LD_PRELOAD": preloaded, "OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}


def test_the_loop_has_no_opening_barrier():
    assert b"GOMP_barrier" not in LOOP


@pytest.mark.skipif(SANITIZED, reason="AddressSanitizer needs more memory")
def test_a_team_shrinks_to_the_threads_that_can_start():
    code = """
        import thnn_cy
        from support.checks import memory_cap
        x = np.linspace(-1, 1, 10**7, dtype="f")
        thnn_cy.set_num_threads(1)
        want, output = thnn_cy.Tanh_updateOutput(x), np.empty_like(x)
        thnn_cy.set_num_threads(400)
        before = threads()
        with memory_cap(200 << 20):
            thnn_cy.Tanh_updateOutput(x, output)
        print(np.array_equal(output, want), 1 < len(threads() - before) < 399)
    """
    assert in_new_process(code) == "True True"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="elsewhere a spin costs too little")
def test_idle_workers_sleep_on_a_machine_with_cpus_to_spare(big_machine):
    """Compares the work that the other threads do for a small job with a run that has them spin."""
    code = """
        import time, thnn_cy
        x, spent = np.ones(10**5, "f"), []
        for _ in range(10):
            before = time.process_time() - time.thread_time()
            thnn_cy.Tanh_updateOutput(x)
            time.sleep(0.05)
            spent.append(time.process_time() - time.thread_time() - before)
        print(sorted(spent)[5])
    """
    spinning = float(in_new_process(code, **big_machine, GOMP_SPINCOUNT="300000"))  # the default
    assert float(in_new_process(code, **big_machine)) < spinning / 3


def test_a_wait_policy_is_respected(big_machine):
    code = "before = threads(); convolve(); print(len(threads() - before))"
    assert in_new_process(code, **big_machine, OMP_WAIT_POLICY="passive") == "1"


@pytest.mark.parametrize(
    "start", ["import torch; convolve()", "convolve(); import thnn_cy.torch; convolve()"]
)
def test_workers_that_pytorch_shares_have_no_idlers_beside_them(start, big_machine):
    pytest.importorskip("torch")
    code = f"""
        import time
        {start}
        runtimes = {{line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line}}
        for _ in range(1000):  # The idlers end in their own time.
            time.sleep(0.01 * (len(threads()) >= 8))
        print(len(runtimes), len(threads()))
    """
    runtimes, threads = map(int, in_new_process(code, **big_machine).split())
    if runtimes > 1:
        pytest.skip("this PyTorch has an OpenMP runtime of its own")
    assert threads < 8


def test_jobs_of_mixed_sizes_keep_their_threads():
    code = """
        convolve()
        before = threads()
        for size in (16, 64, 20, 24, 64):
            convolve(size)
            print(threads() - before)
    """
    assert set(in_new_process(code, OMP_NUM_THREADS="8").split()) == {"set()"}


def test_a_worker_leaves_the_callers_cpu_and_keeps_its_affinity(big_machine):
    code = """
        import ctypes
        before = os.sched_getaffinity(0)
        convolve()
        kept = all(os.sched_getaffinity(int(thread)) == before for thread in threads())
        print(ctypes.CDLL(None).moves_off_cpu_0() > 0, kept)
    """
    assert in_new_process(code, **big_machine) == "True True"


def test_the_caller_stays_awake_for_a_late_worker(big_machine):
    code = """
        import ctypes
        convolve()
        yields = ctypes.CDLL(None).yields_of_this_thread
        before = yields()
        for _ in range(10):
            convolve(32)
        print(yields() > before)
    """
    assert in_new_process(code, **big_machine) == "True"
