"""A training step on two ranks, against PyTorch's on Gloo and against one process of ours."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import contenders
from shapes import CONFIGS
from timing import Task, alternate, heading, row
from workers import Workers

Peer = Callable[[Path], Task]


def compare(
    title: str, cases: list[tuple[str, int, int, Peer, list[dict[str, Any]]]], rounds: int
) -> None:
    """Each case is a model, a batch, a length, a peer and our layouts."""
    heading(
        title,
        [
            "Model, batch x length",
            "Layout",
            "s",
            "Peer",
            "s",
            "Speed-up",
            "Share of one process's speed",
        ],
    )
    for name, batch, length, peer, layouts in cases:
        with ExitStack() as stack:
            folder = stack.enter_context(contenders.job_folder(CONFIGS[name], batch, length))
            workers = {
                "alone": stack.enter_context(Workers(partial(contenders.ours, folder))),
                "peer": stack.enter_context(Workers(partial(peer, folder), 2)),
            }
            for layout in layouts:
                label = ", ".join(f"{key} {value}" for key, value in layout.items())
                workers[label] = stack.enter_context(
                    Workers(partial(contenders.ours, folder, **layout), 2)
                )
            seconds = alternate(workers, rounds)
        alone, theirs = seconds.pop("alone"), seconds.pop("peer")
        for label, ours in seconds.items():
            row(
                [
                    f"{name}, {batch} x {length}",
                    label,
                    f"{ours:.2f}",
                    peer.__name__,
                    f"{theirs:.2f}",
                    f"{theirs / ours:.2f}x",
                    f"{alone / ours:.0%}",
                ]
            )
