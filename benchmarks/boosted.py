"""An unchanged transformers model on two ranks: under boost, DDP and FSDP2."""

from functools import partial

import contenders
from shapes import CONFIGS
from timing import Machine, alternate, heading, row
from workers import Workers

_CASES = [(1, False, contenders.ddp), (1, True, contenders.ddp), (3, False, contenders.fsdp2)]


def run(_: Machine, rounds: int) -> None:
    columns = ["Model", "zero", "Our attention and head", "s", "Peer", "s", "Speed-up"]
    heading("boost, 2 x 1,024 tokens", [*columns, "A rank's peak GiB", "The peer's"])
    for name in ("GPT-2", "SmolLM2-135M"):
        for zero, accelerate, peer in _CASES:
            with (
                contenders.job_folder(CONFIGS[name], 2, 1024) as folder,
                Workers(partial(contenders.boosted, folder, zero, accelerate), 2) as boosted,
                Workers(partial(peer, folder), 2) as other,
            ):
                ours, theirs = alternate({"ours": boosted, "peer": other}, rounds).values()
                peaks = [f"{side.peak_bytes() / 2**30:.2f}" for side in (boosted, other)]
            times = [f"{ours:.2f}", peer.__name__, f"{theirs:.2f}", f"{theirs / ours:.2f}x"]
            row([name, str(zero), "yes" if accelerate else "no", *times, *peaks])
