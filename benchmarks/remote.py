"""Starts the peers' processes and calls into them."""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any


class Peer:
    def __init__(self, library: str, threads: int) -> None:
        self.library = library
        self.process: Any = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.peers", library, str(threads)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parent.parent,
            env={**os.environ, "OMP_NUM_THREADS": str(threads)},
        )

    def ask(self, method: str, *arguments: Any) -> Any:
        """Calls a method of the peer's Server."""
        try:
            pickle.dump((method, arguments), self.process.stdin, protocol=5)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (BrokenPipeError, EOFError):
            raise SystemExit(
                f"the {self.library} peer stopped. To install the peers, run "
                "`pip install '.[bench]'` and `pip install --no-deps openvino`"
            ) from None

    def close(self) -> None:
        self.process.kill()  # It holds nothing, and PyTorch is slow to exit.
        self.process.wait()
        with suppress(BrokenPipeError):
            self.process.stdin.close()


class Peers(dict[str, Peer]):
    """The processes by library, each started when it is first needed."""

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def __missing__(self, library: str) -> Peer:
        return self.setdefault(library, Peer(library, self.threads))

    def close(self) -> None:
        for peer in self.values():
            peer.close()
