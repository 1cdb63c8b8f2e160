"""Data parallelism and ZeRO."""

import importlib.util

import contenders
from ranks_step import compare
from timing import Machine


def run(_: Machine, rounds: int) -> None:
    peers = [(contenders.ddp, 1), (contenders.fsdp2, 3)]
    if importlib.util.find_spec("deepspeed"):
        peers.append((contenders.deepspeed, 1))
    compare(
        "Data parallelism on two ranks",
        [
            (name, 2, 1024, peer, [{"zero": zero}])
            for name in ("GPT-2", "SmolLM2-135M")
            for peer, zero in peers
        ],
        rounds,
    )
