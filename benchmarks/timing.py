"""Machines drift, so contenders take turns, and the machine's own limits take a turn among them."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import torch
from lambent.native import core

Task = Callable[[], object]


def alternate(tasks: Mapping[str, Task], rounds: int, warm_ups: int = 2) -> dict[str, float]:
    """Each task's median seconds."""
    times: dict[str, list[float]] = {name: [] for name in tasks}
    for _ in range(rounds + warm_ups):
        for name, task in tasks.items():
            time.sleep(0.02)  # the last contender's threads stop spinning
            start = time.perf_counter()
            task()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values[warm_ups:]) for name, values in times.items()}


class Machine:
    """The rates of a large matrix product and of a pass over memory."""

    _SIDE = 4096
    _BYTES = 1 << 29

    def __init__(self) -> None:
        self.precision = "bf16" if core.has_bf16_arithmetic() else "fp32"
        self.dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32

    def beside_product(
        self, tasks: Mapping[str, Task], rounds: int
    ) -> tuple[dict[str, float], float]:
        """The tasks' seconds, and the operations a second of the product."""
        a, b, out = (torch.randn(self._SIDE, self._SIDE, dtype=self.dtype) for _ in range(3))
        seconds = alternate({**tasks, "limit": lambda: torch.mm(a, b.T, out=out)}, rounds)
        return seconds, 2 * self._SIDE**3 / seconds.pop("limit")

    def beside_memory(
        self, tasks: Mapping[str, Task], rounds: int
    ) -> tuple[dict[str, float], float]:
        """The tasks' seconds, and the bytes a second that x += y reads and writes."""
        x, y = (torch.ones(self._BYTES // 4) for _ in range(2))
        seconds = alternate({**tasks, "limit": lambda: x.add_(y)}, rounds)
        return seconds, 3 * self._BYTES / seconds.pop("limit")


def heading(title: str, columns: Sequence[str]) -> None:
    print(f"\n## {title}\n")
    row(columns)
    row(["---"] * len(columns))


def row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
