"""Sequence and tensor parallelism."""

import contenders
from ranks_step import compare
from timing import Machine

_MODEL = "Llama, 8 layers of 768"


def run(_: Machine, rounds: int) -> None:
    modes = [{"sequence": 2, "sequence_mode": mode} for mode in ("ulysses", "ring")]
    compare(
        "Sequence and tensor parallelism on two ranks",
        [
            (_MODEL, 1, 8192, contenders.ulysses, modes),
            (_MODEL, 2, 2048, contenders.dtensor, [{"tensor": "1x2"}, {"tensor": "2x1"}]),
            (_MODEL, 2, 1024, contenders.dtensor, [{"tensor": "1x2"}, {"tensor": "2x1"}]),
        ],
        rounds,
    )
