"""Ends all of a launcher's ranks soon after one fails, with one message.

Gloo and NCCL do not say which rank they lost, and a rank may be waiting for one that is only
waiting in turn. So each rank has a thread that looks in the launch's store for an alarm. All that
can, answer it; whoever does not is the one that died or stalled.
"""

import os
import sys
import threading
import time
from typing import Self

import torch.distributed as dist

from lambent.errors import Error, PeerError, ReportedElsewhere

_ROLL_CALL_SECONDS = 3
_PARTING_SECONDS = 1.5  # for the message to be printed, before any exit makes a launcher kill all


class Watch:
    def __init__(self, store: dist.Store, rank: int, size: int) -> None:
        self._store, self._rank, self._size = store, rank, size
        self._leaving = threading.Event()
        self._verdict: Error | None = None
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._thread.join()

    def report(self, error: Error) -> Error:
        """What this rank should raise for an error of its own."""
        self.__exit__()
        return self._verdict or self._settle(error)

    def _watch(self) -> None:
        try:
            while not self._store.check(["alarm"]):
                if self._leaving.wait(0.5):
                    return
        except dist.DistError:
            if self._leaving.wait(_ROLL_CALL_SECONDS):  # the first rank may simply have finished
                return
        failure = self._verdict = self._settle(PeerError("another rank raised the alarm."))
        if self._leaving.is_set():
            return
        if not isinstance(failure, ReportedElsewhere):
            print(f"error: {failure}", file=sys.stderr, flush=True)
        os._exit(1)  # the main thread is inside a collective that will never end

    def _settle(self, error: Error) -> Error:
        failure = Error(f"rank {self._rank}: {error}")
        try:
            self._store.set(f"present/{self._rank}", "")
            self._store.set("alarm", "")
            if isinstance(error, PeerError) and (absent := self._roll_call()):
                failure = Error(f"rank {', '.join(absent)} stopped or stalled; {failure}")
            tells = self._store.add("told", 1) == 1
            if tells and self._rank == 0:
                time.sleep(
                    _PARTING_SECONDS / 2
                )  # it may host the store, which the others still need
        except dist.DistError:
            tells = self._rank == 1 or not isinstance(error, PeerError)
            if isinstance(error, PeerError):
                failure = Error("rank 0, or its machine, stopped.")
        if tells:
            return failure
        time.sleep(_PARTING_SECONDS)
        return ReportedElsewhere(str(failure))

    def _roll_call(self) -> list[str]:
        deadline = time.monotonic() + _ROLL_CALL_SECONDS
        while time.monotonic() < deadline:
            if self._store.check(["told"]):
                return []
            time.sleep(0.1)
        return [str(r) for r in range(self._size) if not self._store.check([f"present/{r}"])]
