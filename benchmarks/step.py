"""A whole training step in one process."""

from contextlib import ExitStack
from functools import partial

import contenders
from shapes import CONFIGS, needed_operations
from timing import Machine, heading, row
from workers import Workers

_CASES = [("GPT-2", 2, 1024), ("SmolLM2-135M", 2, 1024), ("Llama, 4 layers of 256", 7, 200)]
_ON_A_CARD = [("GPT-2", 16, 1024), ("Llama-3.2-1B", 4, 2048)]


def run(machine: Machine, rounds: int) -> None:
    heading(
        "A training step",
        [
            "Model, batch x length",
            "s",
            "Eager s",
            "torch.compile s",
            "Speed-up",
            "Share of the matrix rate",
            "Peak GiB",
            "Share of eager's",
        ],
    )
    for name, batch, length in _ON_A_CARD if machine.on_card else _CASES:
        with ExitStack() as stack:
            folder = stack.enter_context(contenders.job_folder(CONFIGS[name], batch, length))
            workers = {
                kind.__name__: stack.enter_context(
                    Workers(partial(kind, folder, device=machine.device.type))
                )
                for kind in (contenders.ours, contenders.eager, contenders.compiled)
            }
            seconds, rate = machine.beside_product(workers, rounds)
            peak, eager_peak = (workers[who].peak_bytes() for who in ("ours", "eager"))
        ours, eager, compiled = seconds.values()
        share = needed_operations(CONFIGS[name], batch, length) / ours / rate
        row(
            [
                f"{name}, {batch} x {length}",
                f"{ours:.3f}",
                f"{eager:.3f}",
                f"{compiled:.3f}",
                f"{min(eager, compiled) / ours:.2f}x",
                f"{share:.0%} of {rate / 1e9:.0f} GFLOP/s",
                f"{peak / 2**30:.2f}",
                f"{peak / eager_peak:.0%}",
            ]
        )
