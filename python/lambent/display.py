"""Progress on standard error: a live bar on a terminal, and plain lines elsewhere."""

import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

_SECONDS_BETWEEN_LINES = 10


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextmanager
def activity(title: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Yields show(status, done=0, always=False)."""
    if not sys.stderr.isatty():
        last = time.monotonic()

        def print_line(status: str, done: float = 0, always: bool = False) -> None:
            nonlocal last
            if always or time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
                last = time.monotonic()
                say(f"{title}: {status}")

        yield print_line
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = TextColumn(title), BarColumn(16), TextColumn("{task.description}", markup=False)
    with Progress(
        *columns, console=Console(stderr=True), refresh_per_second=4, transient=total is None
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda status, done=0, always=False: bar.update(
            task, description=status, completed=done
        )


@contextmanager
def training(steps: int) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields a function that shows each line of metrics."""
    recent: deque[dict[str, Any]] = deque(maxlen=20)

    def report(line: dict[str, Any]) -> None:
        step = line["step"]
        if "checkpoint" in line:
            say(f"step {step}: saved {line['checkpoint']}")
            return
        if "eval_loss" in line:
            accuracy = line["eval_accuracy"]
            more = "" if accuracy is None else f", accuracy {accuracy:.1%}"
            say(f"step {step}: held-out loss {_number(line['eval_loss']):.4f}{more}")
            return
        if line.get("skipped"):
            say(f"step {step}: skipped, since the gradient is not finite")
        recent.append(line)
        seconds = sum(r["seconds"] for r in recent)
        speed = sum(r["tokens"] for r in recent) / seconds
        left = timedelta(seconds=round(seconds / len(recent) * (steps - step)))
        status = f"step {step}/{steps}  loss {_number(line['loss']):.4f}"
        status += f"  {speed:,.0f} tokens/s  {left} left"
        show(status, step, always=len(recent) == 1 or step == steps)

    with activity("training", steps) as show:
        yield report


def _number(value: float | None) -> float:
    return math.nan if value is None else value  # JSON has no NaN
