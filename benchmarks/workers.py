"""A contender in processes of its own, which have their own memory, threads and ranks."""

import multiprocessing
import re
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

from timing import Task


def _serve(pipe: Connection, prepare: Callable[..., Task], arguments: tuple[Any, ...]) -> None:
    task = prepare(*arguments)
    pipe.send(None)
    while pipe.recv():
        task()
        pipe.send(None)


class Workers:
    """Calling it runs the task that prepare(*arguments) returned."""

    def __init__(self, prepare: Callable[..., Task], *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(theirs, prepare, arguments), daemon=True
        )
        self._process.start()
        theirs.close()
        self._pipe.recv()

    def __call__(self) -> None:
        self._pipe.send(True)
        self._pipe.recv()

    def peak_bytes(self) -> int:
        """Resident memory, the interpreter and its libraries included."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pipe.send(False)
        self._process.join()
