"""The process of one contestant, for one model."""

import importlib
import os
import resource
import signal
import statistics
import time
from typing import Any

from ...process import keep_freed_memory, peak_memory, reset_peak_memory
from ...suites.model import Model
from .. import Array
from ..serving import serve


class Server:
    def __init__(self, way: str, threads: int) -> None:
        # A contestant that asks for too much must fail alone, and leave the others their memory.
        most = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))
        module, function = way.split(".")
        self.module = importlib.import_module(f"{__package__}.{module}")
        self.load, self.threads = getattr(self.module, function), threads

    def convert(self, model: Model) -> None:
        if hasattr(self.module, "convert"):
            self.module.convert(model)

    def start(self, model: Model, patience: int) -> tuple[list[Array], dict[str, float]]:
        """Loads the model and calls it once. A call of over `patience` seconds ends the process."""
        self.inputs = model.arrays()
        level, began = reset_peak_memory(), time.perf_counter()
        self.call = self.load(model, self.threads)
        loaded = time.perf_counter()
        signal.alarm(patience)
        outputs = self.call(self.inputs)
        signal.alarm(0)
        ended, peak = time.perf_counter(), peak_memory()
        keep_freed_memory()
        costs = {"start": ended - began, "first call": ended - loaded, "memory": peak - level}
        return list(outputs), costs

    def time(self, spell: float) -> float:
        """The median time of the calls that begin within `spell` seconds."""
        samples, end = [], time.perf_counter() + spell
        while (began := time.perf_counter()) < end:
            self.call(self.inputs)
            samples.append(time.perf_counter() - began)
        return statistics.median(samples)

    def steps(self, spell: float) -> Any:
        return self.module.steps(self.call, self.inputs, spell)


serve(Server)
