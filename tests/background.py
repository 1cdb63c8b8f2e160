"""`lambent train` as a process to signal and kill."""

import contextlib
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import time
import weakref
from pathlib import Path

import numpy as np

from lambent import cli

# Each run is a fork of a server that has done the slow imports, and nothing else.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["lambent.jobs", "lambent.ranks", "matplotlib.figure", "tensorboard.summary"]
)


def flags(options):
    words = []
    for name, value in options.items():
        if value is not None:
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return words


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.002)


def errors(text):
    assert "Traceback" not in text
    return re.findall("^error: .*", text, re.MULTILINE)


def spoil(data):
    """Makes the rank that reads the next batch throw."""
    ids = np.load(data, mmap_mode="r+")
    ids[:, 0] = 1000
    ids.flush()


def _main(arguments, log):
    os.setsid()
    sys.stderr = Path(log).open("a", buffering=1)  # noqa: SIM115
    os.dup2(sys.stderr.fileno(), 2)
    cli.main(arguments)


def _kill_group(pid):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


class Background:
    def __init__(self, options):
        self._metrics = options["out"] / "metrics.jsonl"
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        self._process = _CONTEXT.Process(
            target=_main, args=(["train", *flags(options)], self._log.name)
        )
        self._process.start()
        weakref.finalize(self, _kill_group, self._process.pid)

    def wait_for_step(self, step):
        until(
            lambda: (
                "a step;" in Path(self._log.name).read_text()
                and f'{{"step":{step},' in self._metrics.read_text()
            )
        )

    def members(self):
        """The live processes that it started, and itself, oldest first."""
        found = []
        for path in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                state, _, group = path.read_text().rpartition(")")[2].split()[:3]
                if int(group) == self._process.pid and state != "Z":
                    found.append(int(path.parent.name))
        return sorted(found)

    def signal(self, number, rank=None, everyone=False):
        pid = self._process.pid if rank is None else self.members()[1 + rank]
        (os.killpg if everyone else os.kill)(pid, number)

    def finish(self, status=0, seconds=60):
        """What it printed, once it has ended with this status and left no process behind."""
        until(lambda: self._process.exitcode is not None and not self.members(), seconds)
        text = self._log.read()
        assert self._process.exitcode == status, text
        return text
