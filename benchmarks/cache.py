"""Keeps the peers' times and the machine's limits between runs, for --quick."""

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
PACKAGES = ("torch", "onnxruntime", "openvino", "ncnn", "opencv-python-headless")


@cache
def peer_versions() -> dict[str, str]:
    versions = {}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def path_of(key: object) -> Path:
    text = json.dumps([key, processor(), thnn_cy.get_num_threads(), peer_versions()])
    return FOLDER / f"{hashlib.sha256(text.encode()).hexdigest()[:24]}.json"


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
