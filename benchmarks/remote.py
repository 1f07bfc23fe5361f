"""Starts the peers' processes and calls into them."""

import os
import pickle
import re
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

ROOT = Path(__file__).parent.parent


class Stopped(OSError):
    def __init__(self, library: str, reason: str) -> None:
        super().__init__(f"the {library} peer stopped: {reason}. `make bench` installs the peers")
        self.reason = reason


class Peer:
    def __init__(
        self,
        library: str,
        threads: int,
        server: str = "benchmarks.peers",
        log: BinaryIO | None = None,
    ) -> None:
        """`server` is the module to run. What it prints goes to `log`, or to standard error."""
        self.library, self.log = library, log and Path(log.name)
        self.process: Any = subprocess.Popen(
            [sys.executable, "-m", server, library, str(threads)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=ROOT,
            env={**os.environ, "OMP_NUM_THREADS": str(threads)},
        )

    def ask(self, method: str, *arguments: Any) -> Any:
        """Calls a method of the peer's Server."""
        try:
            pickle.dump((method, arguments), self.process.stdin, protocol=5)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise Stopped(self.library, self.last_words()) from None

    def last_words(self) -> str:
        status = self.process.wait()
        if status == -signal.SIGALRM:
            return "it took too long"
        if status < 0:
            return f"it crashed ({signal.strsignal(-status)})"
        lines = self.log.read_text(errors="replace").splitlines() if self.log else []
        # An exception's message may have several lines, of which the first names its type.
        raised = [line for line in lines if re.match(r"[\w.]+: ", line)]
        return textwrap.shorten(raised[-1], 200) if raised else f"its exit status is {status}"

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
