"""Machines drift, so contenders take turns, and the machine's own limits take a turn among them."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import torch

from lambent import devices

Task = Callable[[], object]


def wait_for_the_card() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def alternate(tasks: Mapping[str, Task], rounds: int, warm_ups: int = 2) -> dict[str, float]:
    """Each task's median seconds."""
    times: dict[str, list[float]] = {name: [] for name in tasks}
    for _ in range(rounds + warm_ups):
        for name, task in tasks.items():
            time.sleep(0.02)  # the last contender's threads stop spinning
            start = time.perf_counter()
            task()
            wait_for_the_card()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values[warm_ups:]) for name, values in times.items()}


class Machine:
    """The rates of a large matrix product and of a pass over memory."""

    _BYTES = 1 << 29

    def __init__(self, device: torch.device = devices.CPU, precision: str = "auto") -> None:
        self.device, self.on_card = device, device != devices.CPU
        self._side = 16384 if self.on_card else 4096
        self.dtype = devices.compute_type(precision, device)
        self.precision = "bf16" if self.dtype == torch.bfloat16 else "fp32"

    def beside_product(
        self, tasks: Mapping[str, Task], rounds: int
    ) -> tuple[dict[str, float], float]:
        """The tasks' seconds, and the operations a second of the product."""
        a, b, out = torch.randn(3, self._side, self._side, device=self.device).to(self.dtype)
        seconds = alternate({**tasks, "limit": lambda: torch.mm(a, b.T, out=out)}, rounds)
        return seconds, 2 * self._side**3 / seconds.pop("limit")

    def beside_memory(
        self, tasks: Mapping[str, Task], rounds: int
    ) -> tuple[dict[str, float], float]:
        """The tasks' seconds, and the bytes a second that x += y reads and writes."""
        x, y = (torch.ones(self._BYTES // 4, device=self.device) for _ in range(2))
        seconds = alternate({**tasks, "limit": lambda: x.add_(y)}, rounds)
        return seconds, 3 * self._BYTES / seconds.pop("limit")


def heading(title: str, columns: Sequence[str]) -> None:
    print(f"\n## {title}\n")
    row(columns)
    row(["---"] * len(columns))


def row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
