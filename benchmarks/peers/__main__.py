"""The process of a peer that has `contenders`."""

import importlib
import timeit

from ..process import keep_freed_memory
from . import Contender, Results, Values
from .serving import serve


class Server:
    def __init__(self, library: str, threads: int) -> None:
        self.module = importlib.import_module(f"{__package__}.{library}")
        self.threads = threads
        self.contenders: dict[str, Contender] = {}
        keep_freed_memory()

    def prepare(self, operator: str, pass_: str, values: Values) -> list[str]:
        self.contenders = {}  # Frees the old arrays before the new ones are made.
        self.contenders = self.module.contenders(operator, pass_, values, self.threads)
        return list(self.contenders)

    def results(self, name: str) -> Results:
        call, results = self.contenders[name]
        return results(call())

    def time(self, name: str, samples: int, calls: int) -> list[float]:
        return timeit.Timer(self.contenders[name].call).repeat(samples, calls)


serve(Server)
