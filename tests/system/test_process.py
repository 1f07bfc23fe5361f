"""Threads, forks, the instruction set, and what the package leaves alone in its process."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.calls import FUNCTIONS, assert_same, copied, run, sample
from support.processes import SANITIZED, in_new_process, linux, openmp

import thnn_cy
from thnn_cy._core.isa import AVAILABLE, FASTEST, NAMES
from thnn_cy._quota import cpu_quota

pytestmark = pytest.mark.slow


@openmp
def test_the_thread_count_can_be_set():
    thnn_cy.set_num_threads(np.int32(5))
    for count, error in ((0, ValueError), (-1, ValueError), (2**70, ValueError), (2.0, TypeError)):
        with pytest.raises(error):
            thnn_cy.set_num_threads(count)
    assert thnn_cy.get_num_threads() == 5


@openmp
@pytest.mark.parametrize(("setting", "count"), [("1", "1"), ("5", "5"), ("3,2", "3")])
def test_the_default_follows_omp_num_threads(setting, count):
    code = "import thnn_cy; print(thnn_cy.get_num_threads())"
    assert in_new_process(code, OMP_NUM_THREADS=setting) == count


@linux
@openmp
@pytest.mark.parametrize("cpus", [1, 2])
def test_the_default_follows_affinity(cpus):
    allowed = sorted(os.sched_getaffinity(0))[:cpus]
    code = f"os.sched_setaffinity(0, {allowed}); import thnn_cy; print(thnn_cy.get_num_threads())"
    assert int(in_new_process(code)) == min(len(allowed), cpu_quota() or cpus)


def test_the_default_follows_the_quota():
    code = """
        import types
        sys.modules["thnn_cy._quota"] = types.SimpleNamespace(cpu_quota=lambda: 1)
        import thnn_cy
        print(thnn_cy.get_num_threads())
    """
    assert in_new_process(code) == "1"


VERSION_1 = {"cpu,cpuacct/cpu.cfs_period_us": "100000", "cpu,cpuacct/cpu.cfs_quota_us": "300000"}


@pytest.mark.parametrize(
    ("groups", "files", "cpus"),
    [
        ("0::/", {}, None),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "max 100000", "a/b/cpu.max": "400000 100000"}, 4),
        ("0::/a b", {"a b/cpu.max": "200000 100000"}, 2),
        ("5:memory:/x\n4:cpu,cpuacct:/docker/x", VERSION_1, 3),
        ("4:cpuacct,cpu:/", VERSION_1, 3),
        ("4:cpu,cpuacct:/", VERSION_1 | {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, None),
    ],
)
def test_the_quota_is_read_from_control_groups(groups, files, cpus, tmp_path):
    files = {f"sys/fs/cgroup/{path}": text for path, text in files.items()}
    for path, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text + "\n")
    assert cpu_quota(str(tmp_path)) == cpus


@openmp
@pytest.mark.parametrize("setup", ["pass", "thnn_cy.set_num_threads(4)"])
def test_threadpoolctl_limits_the_threads(setup):
    pytest.importorskip("threadpoolctl")
    code = f"""
        import thnn_cy
        from threadpoolctl import threadpool_limits
        {setup}
        for limit in (1, 3):
            with threadpool_limits(limit, "openmp"):
                print(thnn_cy.get_num_threads())
        print(thnn_cy.get_num_threads())
    """
    assert in_new_process(code, OMP_NUM_THREADS="4").split() == ["1", "3", "4"]


@linux
@openmp
def test_no_thread_starts_under_a_limit_of_one():
    pytest.importorskip("threadpoolctl")
    code = """
        import thnn_cy, threadpoolctl
        threadpoolctl.threadpool_limits(1)
        before = len(threads())
        convolve()
        print(len(threads()) - before)
    """
    assert in_new_process(code, OMP_NUM_THREADS="4") == "0"


@linux
@openmp
def test_only_a_large_job_starts_threads():
    code = """
        import thnn_cy
        thnn_cy.set_num_threads(4)
        before = len(threads())
        for size in (4, 64):
            convolve(size)
            print(len(threads()) - before)
    """
    small, large = map(int, in_new_process(code).split())
    assert small == 0
    assert large >= 3


@linux
@openmp
def test_parent_and_child_use_threads_after_a_fork():
    code = """
        want = convolve()
        def work():
            before = threads()
            return convolve() == want and len(threads() - before) >= 3
        print(in_child(lambda: work() and in_child(work)), work())
    """
    assert in_new_process(code, OMP_NUM_THREADS="4") == "True True"


@linux
@openmp
def test_a_child_that_loads_openmp_itself_uses_threads():
    code = """
        if "libgomp" in open("/proc/self/maps").read():
            sys.exit(print("skip"))
        print(in_child(lambda: convolve() and len(threads()) >= 4))
    """
    printed = in_new_process(code, OMP_NUM_THREADS="4", OPENBLAS_NUM_THREADS="1")
    if printed == "skip":
        pytest.skip("this NumPy loads OpenMP")
    assert printed == "True"


@pytest.mark.parametrize(
    "work",
    [
        "convolve(48) == want",
        "nn.Dropout().forward(np.ones(10**6)).any()",
        "nn.RReLU().forward(-np.ones(10**6)).any()",
    ],
)
def test_a_fork_can_come_while_another_thread_is_at_work(work):
    code = f"""
        import threading
        from thnn_cy import nn
        want, results, work = convolve(48), [], lambda: {work}
        def keep_working():
            while len(results) < 10:
                assert work()
        assert work()
        threading.Thread(target=keep_working).start()
        for _ in range(10):
            results.append(all(results) and in_child(work))
        print(all(results))
    """
    assert in_new_process(code, OMP_NUM_THREADS="2") == "True"


def test_a_fork_can_come_while_another_thread_compiles_a_network():
    code = """
        import threading
        from thnn_cy import nn
        from thnn_cy.graph import source
        work = lambda: nn.Linear(3, 2).freeze().forward(np.ones(3, "f")).shape == (2,)
        compiling, forked, constant = threading.Event(), threading.Event(), source.constant
        def held_up(array):
            source.constant = constant
            compiling.set()
            forked.wait()
            return constant(array)
        source.constant = held_up
        threading.Thread(target=work).start()
        compiling.wait()
        print(in_child(work))
        forked.set()
    """
    assert in_new_process(code) == "True"


@pytest.mark.parametrize(
    ("work", "module"), [("convolve(8)", "._double.convolution"), ("thnn_cy.nn", ".nn._layer")]
)
def test_a_fork_can_come_while_another_thread_loads_a_module(work, module):
    code = f"""
        import importlib.machinery, threading, thnn_cy
        loading, forking = threading.Event(), threading.Event()
        def held_up(load):
            def exec_module(loader, module):
                if module.__name__ == "thnn_cy{module}":
                    loading.set()
                    forking.wait()
                load(loader, module)
            return exec_module
        for kind in (importlib.machinery.ExtensionFileLoader, importlib.machinery.SourceFileLoader):
            kind.exec_module = held_up(kind.exec_module)
        os.register_at_fork(before=forking.set)
        threading.Thread(target=lambda: {work}).start()
        loading.wait()
        print(in_child(lambda: {work}))
    """
    assert in_new_process(code) == "True"


@linux
@openmp
@pytest.mark.skipif(SANITIZED, reason="a sanitized build keeps none")
def test_the_scratch_memory_of_many_threads_is_kept():
    code = """
        import ctypes, resource, thnn_cy
        ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)  # PR_SET_THP_DISABLE makes a fault one small page.
        x, weight = np.ones((16, 256, 14, 14), "f"), np.ones((256, 256, 3, 3), "f")
        output, faults = None, []
        # A worker first touches its share in whichever call it first gets a piece of.
        for _ in range(40):
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            output = thnn_cy.SpatialConvolutionMM_updateOutput(x, output, weight, padW=1, padH=1)
            faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
        print(faults[0], min(faults))
    """
    first, fewest = map(int, in_new_process(code, OMP_NUM_THREADS="16").split())
    assert fewest < first / 10


def test_the_environment_and_floating_point_mode_are_left_alone():
    code = """
        import importlib, pkgutil, subprocess
        def environment():  # A child also sees what C code has set.
            return dict(os.environ), subprocess.check_output("env")
        before = environment()
        import thnn_cy
        for package in ("thnn_cy._float", "thnn_cy._double"):
            for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
                importlib.import_module(f"{package}.{module.name}")
        thnn_cy.set_num_threads(2)
        convolve()
        print(environment() == before, sys.float_info.min / 2 * 2 == sys.float_info.min)
    """
    assert in_new_process(code) == "True True"


def test_denormals_survive_a_call(dtype, isa):
    for name in FUNCTIONS:
        run(name, sample(name, dtype))
        assert sys.float_info.min / 2 * 2 == sys.float_info.min, name


def test_import_needs_only_numpy_and_loads_no_operator():
    code = """
        before = set(sys.modules)
        import thnn_cy
        print(*set(sys.modules) - before)
    """
    modules = in_new_process(code).split()
    packages = {module.partition(".")[0] for module in modules if "cython" not in module}
    assert packages - sys.stdlib_module_names == {"thnn_cy"}
    assert not [module for module in modules if "._float" in module or "._double" in module]


def test_python_threads_can_call_at_once(rng):
    thnn_cy.set_num_threads(2)
    jobs = [(name, sample(name)) for name in FUNCTIONS]
    for planes in (3, 16, 40):
        x, weight = rng.standard_normal((2, planes, 30, 30)), rng.standard_normal((9, planes, 3, 3))
        jobs.append(("SpatialConvolutionMM_updateOutput", {"input": x, "weight": weight}))

    def work(job):
        return run(job[0], copied(job[1]))

    want = [work(job) for job in jobs]
    with ThreadPoolExecutor(8) as pool:
        for got, wanted in zip(pool.map(work, jobs * 10), want * 10, strict=True):
            assert_same(got, wanted)


def test_the_gil_is_released():
    x, weight = np.ones((1, 32, 64, 64), np.float32), np.ones((32, 32, 3, 3), np.float32)
    output = thnn_cy.SpatialConvolutionMM_updateOutput(x, weight=weight)
    events = []

    def convolve_until_seen():
        for _ in range(5000):
            if not events:
                thnn_cy.SpatialConvolutionMM_updateOutput(x, output, weight)
        events.append("finished")

    interval, worker = sys.getswitchinterval(), threading.Thread(target=convolve_until_seen)
    sys.setswitchinterval(1000)  # Now this thread runs again only if the worker lets it.
    try:
        worker.start()
        events.append("seen")
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert events == ["seen", "finished"]


@pytest.mark.parametrize("setting", ["", *NAMES, "sse9"])
def test_the_instruction_set_is_the_best_unless_chosen(setting):
    code = "import thnn_cy; print(thnn_cy.get_isa())"
    if setting in ("", *AVAILABLE):
        assert in_new_process(code, THNN_CY_ISA=setting) == (setting or FASTEST)
        assert FASTEST in AVAILABLE[-2:]  # The last may be emulated.
    else:
        with pytest.raises(RuntimeError, match=f"THNN_CY_ISA is '{setting}', but this CPU runs"):
            in_new_process(code, THNN_CY_ISA=setting)
