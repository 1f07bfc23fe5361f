"""Keeps models, their conversions, the peers' times and the machine's limits between runs."""

import hashlib
import json
import os
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import thnn_cy
from thnn_cy._workloads.host import processor

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "thnn_cy", "benchmarks")
PACKAGES = ("torch", "onnxruntime", "openvino", "mnn", "ncnn", "pnnx", "opencv-python-headless")


@cache
def peer_versions() -> dict[str, str]:
    versions = {}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def digest(key: object) -> str:
    """A name for what depends on `key` and on the peers' versions."""
    return hashlib.sha256(json.dumps([key, peer_versions()]).encode()).hexdigest()[:24]


def write(path: Path, content: bytes) -> None:
    """An interruption leaves no file under this name."""
    partial = path.with_suffix(f".{os.getpid()}.partial")
    partial.write_bytes(content)
    partial.replace(path)


def path_of(key: object) -> Path:
    return FOLDER / f"{digest([key, processor(), thnn_cy.get_num_threads()])}.json"


def load(key: object) -> Any:
    """What was saved under `key` with this processor, thread count and peers, or None."""
    try:
        return json.loads(path_of(key).read_text())
    except (OSError, ValueError):
        return None


def save(key: object, value: object) -> None:
    with suppress(OSError):  # A cache that cannot be written only costs time.
        FOLDER.mkdir(parents=True, exist_ok=True)
        path_of(key).write_text(json.dumps(value))
