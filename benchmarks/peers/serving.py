"""The loop of a contestant's process: it answers pickled requests until standard input closes."""

import os
import pickle
import sys
from collections.abc import Callable

from ..process import settle


def disable_telemetry() -> None:
    """ONNX Runtime and OpenVINO report their use by default, so this precedes their imports."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # This makes the package fail to import even where it is installed, and OpenVINO does without.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


def serve(make_server: Callable[[str, int], object]) -> None:
    """The command line gives the library and the thread count. A request names a method."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must stay out of the replies.
    disable_telemetry()
    server = make_server(sys.argv[1], int(sys.argv[2]))
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        method, arguments = pickle.load(sys.stdin.buffer)
        reply = getattr(server, method)(*arguments)
        settle()
        pickle.dump(reply, replies, protocol=5)
        replies.flush()
