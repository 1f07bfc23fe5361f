"""A peer's process: answers pickled requests on standard input until that closes."""

import importlib
import os
import pickle
import sys
import timeit

from ..process import keep_freed_memory, settle
from . import Contender, Results, Values


class Server:
    def __init__(self, library: str, threads: int) -> None:
        self.module = importlib.import_module(f"{__package__}.{library}")
        self.threads = threads
        self.contenders: dict[str, Contender] = {}

    def prepare(self, operator: str, pass_: str, values: Values) -> list[str]:
        self.contenders = {}  # Frees the old arrays before the new ones are made.
        self.contenders = self.module.contenders(operator, pass_, values, self.threads)
        return list(self.contenders)

    def results(self, name: str) -> Results:
        call, results = self.contenders[name]
        return results(call())

    def time(self, name: str, samples: int, calls: int) -> list[float]:
        return timeit.Timer(self.contenders[name].call).repeat(samples, calls)


def disable_telemetry() -> None:
    """ONNX Runtime and OpenVINO report their use by default, so this precedes their imports."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # This makes the package fail to import even where it is installed, and OpenVINO does without.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


def serve(library: str, threads: int) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must stay out of the replies.
    disable_telemetry()
    server = Server(library, threads)
    keep_freed_memory()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        method, arguments = pickle.load(sys.stdin.buffer)
        reply = getattr(server, method)(*arguments)
        settle()
        pickle.dump(reply, replies, protocol=5)
        replies.flush()


serve(sys.argv[1], int(sys.argv[2]))
