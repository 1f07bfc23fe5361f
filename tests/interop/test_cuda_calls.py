"""How calls with GPU arrays are dispatched, checked, compiled and ordered."""

import ctypes
import mmap
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import numpy as np
import pytest
from support import calls, cuda_shim
from support.checks import Foreign
from support.cuda_cases import bits, converted, fetched, host_cupy, on_gpu, real_cupy
from support.docs import samples
from support.processes import in_new_process, linux

import thnn_cy
from thnn_cy import SpatialGridSamplerBilinear_updateGradInput as sample_back
from thnn_cy import SpatialGridSamplerBilinear_updateOutput as sample
from thnn_cy import VolumetricMaxPooling_updateGradInput as pool_back
from thnn_cy import VolumetricMaxPooling_updateOutput as pool
from thnn_cy._core import bridge
from thnn_cy._functions import FUNCTIONS
from thnn_cy.cuda import OPERATORS, kernels

X = np.arange(32, dtype=np.float32).reshape(1, 2, 4, 4)
GRID = np.linspace(-1, 1, 32, dtype=np.float32).reshape(1, 4, 4, 2)
WINDOW = {"kT": 1, "kW": 2, "kH": 2}
each_function = pytest.mark.parametrize("name", OPERATORS)


@each_function
def test_any_layout_is_read_and_filled(name, cupy):
    def strided(array):
        spaced = np.repeat(array.T, 2, axis=0)[::-1].copy()
        return cupy.asarray(spaced)[::-2].transpose()

    function, values = getattr(thnn_cy, name), calls.sample(name)
    want = on_gpu(cupy, function, **calls.without_outputs(name, values))
    for place in (cupy.asarray, strided):
        given = converted(values, place)
        results = calls.run(name, given)
        assert all(array is given[key] for key, array in results.items())
        assert bits(fetched(tuple(results.values()))) == bits(want)


@each_function
def test_dlpack_arrays_are_used_where_they_lie(name, cupy):
    values = calls.sample(name)
    given = converted(values, cupy.asarray)
    foreign = {k: Foreign(v) if isinstance(v, cupy.ndarray) else v for k, v in given.items()}
    results = calls.run(name, foreign)
    assert all(array.data.ptr == given[key].data.ptr for key, array in results.items())
    want = on_gpu(cupy, getattr(thnn_cy, name), **values)
    assert bits(fetched(tuple(results.values()))) == bits(want)


def test_an_output_may_overlap_an_input(cupy):
    x, grid, gradient = map(cupy.asarray, (X, GRID, X))
    want = fetched(sample_back(x, None, grid, None, gradient))
    assert bits(fetched(sample_back(x, gradient, grid, grid, gradient))) == bits(want)
    want = fetched(sample(x, grid))
    assert bits(fetched(sample(x, grid, x))) == bits(want)


def test_outputs_may_not_share_memory(cupy):
    x, grid = cupy.asarray(X), cupy.asarray(GRID)
    both = cupy.asarray(X)
    with pytest.raises(ValueError, match="gradInput and gradGrid share memory"):
        sample_back(x, both, grid, both.transpose(0, 2, 3, 1), x)
    with pytest.raises(ValueError, match="make its elements share memory"):
        sample(x, grid, cupy.broadcast_to(both[:, :1], X.shape))


def test_indices_of_any_integer_type(cupy):
    output, indices = pool(X, **WINDOW)
    given = {"input": X, "gradOutput": output, **WINDOW}
    for kind in (np.uint8, np.int32, np.uint64):
        (got,) = on_gpu(cupy, pool_back, **given, indices=indices.astype(kind))
        np.testing.assert_array_equal(got, pool_back(**given, indices=indices))
    with pytest.raises(IndexError, match="holds 18446744073709551615"):
        on_gpu(cupy, pool_back, **given, indices=np.full(output.shape, 2**64 - 1, np.uint64))


@pytest.mark.parametrize(
    ("function", "given"),
    [
        (pool, WINDOW | {"kW": 5}),
        (pool, WINDOW | {"pW": 2}),
        (pool, WINDOW | {"dW": 0}),
        (pool, WINDOW | {"kT": 1.0}),
        (pool, {"kT": 1}),
        (pool, WINDOW | {"input": X[0, 0]}),
        (pool, WINDOW | {"output": X.copy()}),
        (pool, WINDOW | {"indices": np.zeros((1, 2, 2, 2), np.int32)}),
        (pool_back, WINDOW | {"gradOutput": X, "indices": X.astype(int)}),
        (pool_back, WINDOW | {"gradOutput": X, "indices": X}),
        (pool_back, WINDOW | {"gradOutput": X}),
        (sample, {"grid": X}),
        (sample, {"grid": None}),
        (sample, {"grid": GRID, "padding_mode": "edge"}),
        (sample, {"grid": GRID, "align_corners": "yes"}),
        (sample_back, {"grid": GRID, "gradOutput": GRID}),
        (sample_back, {"grid": GRID, "gradOutput": X, "gradients": "none"}),
    ],
)
def test_bad_arguments_raise_what_the_cpu_raises(function, given, cupy):
    with pytest.raises((TypeError, ValueError)) as on_the_cpu:
        function(**{"input": X} | given)
    with pytest.raises(on_the_cpu.type, match=f"^{re.escape(str(on_the_cpu.value))}$"):
        on_gpu(cupy, function, **{"input": X} | given)


def test_errors_that_only_gpu_calls_have(cupy):
    x, grid = cupy.asarray(X), cupy.asarray(GRID)
    with pytest.raises(ValueError, match="grid is not on a GPU but another array is"):
        sample(x, GRID)
    with pytest.raises(ValueError, match="input is not on a GPU but another array is"):
        sample(X, grid)
    with pytest.raises(TypeError, match="input is float32, grid is float16; expected all float16"):
        sample(x, cupy.asarray(GRID.astype(np.float16)))
    with pytest.raises(TypeError, match="input is int64; expected all"):
        pool(cupy.asarray(X.astype(np.int64)), **WINDOW)
    with pytest.raises(ValueError, match="gradGrid is given, expected None"):
        sample_back(x, None, grid, grid, x, gradients="input")
    with pytest.raises(TypeError, match=r"Tanh_updateOutput: .* Only these operators run on a GPU"):
        thnn_cy.Tanh_updateOutput(x)
    with pytest.raises(TypeError, match="Only these operators run on a GPU"):
        thnn_cy.VolumetricGridSamplerBilinear_updateOutput(x[None], grid[None])
    for name, value in {"mode": "nearest", "coordinates": "pixels", "fill": 1}.items():
        with pytest.raises(NotImplementedError, match=f"{name} is {value!r}, expected .* on a GPU"):
            sample(x, grid, **{name: value})
        with pytest.raises(NotImplementedError, match=f"{name} is {value!r}, expected .* on a GPU"):
            sample_back(x, None, grid, None, sample(x, grid), **{name: value})


def test_a_call_runs_on_its_arrays_device(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    with cupy.cuda.Device(1):
        x, grid = cupy.asarray(X), cupy.asarray(GRID)
    assert sample(x, grid).device.id == 1
    assert cupy.asarray(X).device.id == 0
    with pytest.raises(
        ValueError, match="input is on GPU 1, grid is on GPU 0; expected all on one"
    ):
        sample(x, cupy.asarray(GRID))


def test_the_samples_of_the_manual_run(cupy):
    exec(samples("cuda.md", "python")[0], {})


@pytest.mark.cuda_host
def test_only_a_call_with_foreign_arrays_waits_for_its_kernels(monkeypatch):
    cupy = host_cupy(monkeypatch)
    with cupy.cuda.Device(1):
        x, grid = cupy.asarray(X), cupy.asarray(GRID)
    sample(x, grid)
    sample(Foreign(x), grid)
    assert cupy.events == [(event, 1) for event in ("sample", "import", "sample", "synchronize")]


@pytest.mark.cuda_host
def test_an_unaligned_array_is_refused(monkeypatch):
    x = np.zeros(X.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(X.shape)
    with pytest.raises(ValueError, match="input is unaligned"):
        pool(host_cupy(monkeypatch).ndarray(x), **WINDOW)


@pytest.mark.cuda_host
def test_the_error_says_what_is_missing(monkeypatch):
    def no_device():
        raise RuntimeError("cudaErrorNoDevice")

    x = Foreign(host_cupy(monkeypatch).asarray(X))
    monkeypatch.setattr(cuda_shim.cuda.runtime, "getDeviceCount", no_device)
    with pytest.raises(RuntimeError, match="no usable GPU and driver: cudaErrorNoDevice"):
        pool(x, **WINDOW)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r"need CuPy.* extra cuda12 or cuda13"):
        pool(x, **WINDOW)


@pytest.mark.cuda_host
def test_importing_the_package_leaves_the_back_end_alone():
    modules = in_new_process("import thnn_cy; print(*sys.modules)").split()
    assert not {"cupy", "thnn_cy.cuda"} & set(modules)


@pytest.mark.cuda_host
@each_function
def test_asking_the_cpu_for_shapes_reads_no_data(name):
    page = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE, prot=0, flags=mmap.MAP_PRIVATE), np.uint8)
    values = calls.sample(name)
    inputs = converted(
        calls.without_outputs(name, values),
        lambda array: np.ndarray(array.shape, np.uint8, page, strides=(0,) * array.ndim),
    )
    shapes = bridge.output_shapes(FUNCTIONS[name], [*(inputs | calls.options(name)).values()])
    assert shapes == [values[key].shape for key in calls.named(name, "out", "out_index")]


def compile_with(nvrtc, code, architecture):
    """Returns the size of the machine code. The options are those that CuPy passes."""
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), code.encode(), None, 0, None, None)
    options = [*kernels.OPTIONS, "-ftz=true", f"-arch={architecture}"]
    texts = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    status = nvrtc.nvrtcCompileProgram(program, len(options), texts)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert (status, log.value.decode()) == (0, "")
    return size.value


@pytest.mark.slow
@pytest.mark.cuda_host
@linux
def test_every_kernel_compiles_for_real_gpus_without_a_warning():
    try:
        files = metadata.files("nvidia-cuda-nvrtc")
    except metadata.PackageNotFoundError:
        pytest.skip("needs the nvrtc extra")
    libraries = {
        file.name.partition(".")[0]: ctypes.CDLL(file.locate(), ctypes.RTLD_GLOBAL)
        for file in files
        if re.fullmatch(r"libnvrtc(-builtins)?\.so[.\d]*", file.name)
    }
    variants = [(r, i, "sm_90") for r in kernels.REALS.values() for i in kernels.INDICES.values()]
    variants += [("Half", "int", "sm_75"), ("float", "int", "sm_120")]
    with ThreadPoolExecutor() as threads:
        compiled = [
            threads.submit(compile_with, libraries["libnvrtc"], kernels.source(real, index), target)
            for real, index, target in variants
        ]
    assert all(each.result() for each in compiled)


@pytest.mark.cuda
def test_kernels_run_on_the_current_stream():
    cupy = real_cupy()
    x, grid = cupy.asarray(X), cupy.asarray(GRID)
    output = sample(x, grid)
    want = output.get()
    output.fill(0)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()  # Work on this stream is now recorded, and not run.
        sample(x, grid, output)
        graph = stream.end_capture()
        assert not output.get().any()
        graph.launch(stream)
        np.testing.assert_array_equal(output.get(), want)


def test_a_lazily_negated_array_is_refused(cupy):
    x, grid = Foreign(cupy.asarray(X)), cupy.asarray(GRID)
    x.is_neg = lambda: False
    assert bits(fetched(sample(x, grid))) == bits(on_gpu(cupy, sample, input=X, grid=GRID))
    x.is_neg = lambda: True
    with pytest.raises(TypeError, match=r"input is a lazily negated view.*resolve_neg"):
        sample(x, grid)


def cuda_pytorch():
    real_cupy()
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    return torch


@pytest.mark.cuda
def test_a_lazily_negated_pytorch_tensor_is_refused():
    torch = cuda_pytorch()
    x, grid = torch.tensor(1j * X, device="cuda").conj().imag, torch.tensor(GRID, device="cuda")
    with pytest.raises(TypeError, match="resolve_neg"):
        sample(x, grid)
    np.testing.assert_allclose(sample(x.resolve_neg(), grid).get(), sample(-X, GRID), atol=1e-4)


@pytest.mark.cuda
def test_pytorch_tensors_on_a_busy_stream_of_their_own():
    torch = cuda_pytorch()
    with torch.cuda.stream(torch.cuda.Stream()):
        x, grid = torch.tensor(X, device="cuda"), torch.tensor(GRID, device="cuda")
        output = torch.zeros_like(x)
        sample(x, grid, output)  # compiles
        torch.cuda._sleep(10**8)
        x *= 2
        sample(x, grid, output)
        np.testing.assert_allclose(output.cpu().numpy(), sample(2 * X, GRID), atol=1e-4)
