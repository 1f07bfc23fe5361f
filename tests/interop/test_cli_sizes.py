"""How thnn-cy run pads odd sizes, and fits large ones into memory."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from support.processes import SANITIZED

import thnn_cy
from thnn_cy import nn
from thnn_cy.cli import limits, memory


def unet(levels):
    if not levels:
        return nn.SpatialConvolution(3, 3, 3, 3, 1, 1, 1, 1)
    inner = nn.Sequential(nn.SpatialMaxPooling(2, 2), unet(levels - 1))
    both = nn.ConcatTable(inner.add(nn.SpatialUpSamplingNearest(2)), nn.Identity())
    return nn.Sequential(both, nn.JoinTable(1), nn.SpatialConvolution(6, 3, 1, 1))


@pytest.fixture
def picture(command, rng):
    """Saves a.png, and returns the network's input."""

    def save(height, width):
        pixels = rng.integers(0, 256, (height, width, 3), np.uint8)
        Image.fromarray(pixels).save("a.png", compress_level=0)
        return np.float32(pixels.transpose(2, 0, 1)[None] / 255)

    return save


@pytest.mark.parametrize("options", ["", "--tile 8", "--training"])
@pytest.mark.parametrize(
    ("last", "size"),
    [
        (nn.Identity(), (21, 32)),
        (nn.SpatialUpSamplingNearest(3), (63, 96)),
        (nn.SpatialMaxPooling(2, 2), (11, 16)),
        (nn.SpatialAveragePooling(3, 3, 1, 1), (19, 30)),
    ],
    ids=["same", "larger", "smaller", "without borders"],
)
def test_an_odd_size_is_padded_and_the_result_cropped(last, size, options, command, picture):
    thnn_cy.save(net := nn.Sequential(unet(3), last), "net.t7")
    padded = np.pad(picture(21, 32), [(0, 0), (0, 0), (0, 3), (0, 0)], "reflect")
    assert (
        "padded from 1x3x21x32 to 1x3x24x32" in command(f"run net.t7 a.png -o y.npy {options}").err
    )
    assert_allclose(np.load("y.npy"), net.forward(padded)[..., : size[0], : size[1]], atol=1e-5)


@pytest.mark.parametrize(
    ("layers", "advice"),
    [
        (
            [nn.SpatialMaxPooling(8, 8), nn.Reshape(48), nn.Linear(48, 2)],
            "29x30 pixels, give --size",
        ),
        ([nn.SpatialConvolution(3, 2, 32, 32)], "29x30 pixels, give --size"),
        ([unet(2), nn.SpatialAdaptiveAveragePooling(1, 1)], "give --size 32x32"),
        ([unet(2), nn.View(-1)], "give --size 32x32"),
    ],
    ids=["fixed size", "too small", "pooled", "flattened"],
)
def test_padding_that_cannot_be_cropped_away_is_not_added(layers, advice, command, picture):
    thnn_cy.save(nn.Sequential(*layers), "net.t7")
    picture(29, 30)
    assert advice in command("run net.t7 a.png -o y.npy", 1).err


def wide(*middle):
    """A network whose working memory is many times its input."""
    both = nn.ConcatTable(nn.SpatialMaxPooling(3, 3, 1, 1, 1, 1), nn.Sequential(*middle, nn.Tanh()))
    first, last = nn.SpatialConvolution(3, 32, 3, 3), nn.SpatialConvolution(64, 3, 3, 3)
    return nn.Sequential(first, both, nn.JoinTable(1), last)


def test_a_run_that_would_not_fit_is_tiled_with_progress(command, picture, monkeypatch):
    thnn_cy.save(net := wide(), "net.t7")
    expected = net.forward(picture(200, 300))
    assert not command("run net.t7 a.png -o y.npy").err
    monkeypatch.setattr(limits, "available_memory", lambda: 10e6)
    assert re.fullmatch(r"a.png: running in tiles .*\n", command("run net.t7 a.png -o y.npy").err)
    assert_allclose(np.load("y.npy"), expected, atol=1e-5)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "\rtile 5 of 6\rtile 6 of 6\r" in command("run net.t7 a.png --tile 100 -o y.npy").err


def test_a_size_that_would_not_fit_is_named_as_the_cause(command, picture, monkeypatch):
    thnn_cy.save(wide(), "net.t7")
    picture(20, 30)
    monkeypatch.setattr(limits, "available_memory", lambda: 10e6)
    assert "give a smaller --size" in command("run net.t7 a.png --size 2000 -o y.npy", 1).err


def test_working_memory_is_bounded_where_tiles_are_cheap(command, picture, monkeypatch):
    monkeypatch.setattr(memory, "MOST_WORKING", 8e6)
    picture(200, 300)
    thnn_cy.save(wide(), "net.t7")
    assert "in tiles" in command("run net.t7 a.png -o y.npy").err
    far = nn.SpatialDilatedConvolution(3, 3, 3, 3, 1, 1, 99, 99, 99, 99)
    thnn_cy.save(wide().add(far), "net.t7")
    assert not command("run net.t7 a.png -o y.npy").err


@pytest.mark.parametrize(
    ("middle", "options", "obstacle"),
    [
        ([nn.InstanceNormalization(32)], "", "InstanceNormalization"),
        ([], "--training", "--training"),
    ],
)
def test_a_run_that_cannot_be_tiled_says_what_it_needs(
    middle, options, obstacle, command, picture, monkeypatch
):
    thnn_cy.save(wide(*middle), "net.t7")
    picture(200, 300)
    monkeypatch.setattr(memory, "TRIAL_SIDE", 32)
    monkeypatch.setattr(limits, "available_memory", lambda: 10e6)
    error = command(f"run net.t7 a.png -o y.npy {options}", 1).err
    found = re.search(rf"needs \d+ MB of memory, and has 10 MB .*{obstacle}.*try (--max.*)", error)
    assert found, error
    command(f"run net.t7 a.png -o y.npy {options} {found[1]}")


@pytest.mark.slow
@pytest.mark.skipif(SANITIZED, reason="AddressSanitizer reserves terabytes of address space")
def test_a_limit_on_the_address_space_counts(command, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Each thread takes some of it.
    thnn_cy.save(wide(nn.InstanceNormalization(32)), "net.t7")
    Image.new("L", (6000, 4000)).save("a.jpg")
    script = """
import resource, thnn_cy.cli
resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
thnn_cy.cli.main(["run", "net.t7", "a.jpg", "-o", "y.npy"])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert re.search(r"needs [\d.]+ GB of memory, and has (\d+ MB|[0-3]\.\d GB)", done.stderr)


@pytest.mark.parametrize(
    ("files", "available"),
    [
        ({}, 8192),
        (
            {
                "proc/self/cgroup": "0::/pod/job",
                "sys/fs/cgroup/pod/job/memory.max": "max",
                "sys/fs/cgroup/pod/memory.max": "5000\n",
                "sys/fs/cgroup/pod/memory.current": "3000\n",
                "sys/fs/cgroup/pod/memory.stat": "inactive_file 100\nactive_file 20",
            },
            2120,
        ),
        (
            {
                "proc/self/cgroup": "5:cpu:/\n4:memory:/hidden",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000",
                "sys/fs/cgroup/memory/memory.usage_in_bytes": "3000",
                "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 100",
            },
            2100,
        ),
        (
            {
                "proc/self/limits": "Max data size  unlimited\nMax address space  4096  9000",
                "proc/self/status": "VmSize:\t 1 kB",
            },
            3072,
        ),
    ],
    ids=["machine", "cgroup 2", "cgroup 1", "ulimit"],
)
def test_the_tightest_limit_counts(files, available, tmp_path):
    for name, text in ({"proc/meminfo": "MemTotal: 99 kB\nMemAvailable: 8 kB"} | files).items():
        Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).write_text(text)
    assert limits.available_memory(str(tmp_path)) == available
