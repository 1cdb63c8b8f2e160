"""An unchanged transformers model on two ranks: under boost, DDP and FSDP2."""

from contextlib import ExitStack
from functools import partial

import contenders
from shapes import CONFIGS
from timing import Machine, alternate, heading, row
from workers import Workers

_PEERS = {1: ("DDP", contenders.ddp), 3: ("FSDP2", contenders.fsdp2)}


def run(_: Machine, rounds: int) -> None:
    columns = ["Model", "zero", "Our attention and head", "s", "Peer", "s", "Speed-up"]
    heading("boost, 2 x 1,024 tokens", [*columns, "A rank's peak GiB", "The peer's"])
    for name in ("GPT-2", "SmolLM2-135M"):
        for zero, (peer, make_peer) in _PEERS.items():
            with ExitStack() as stack:
                folder = stack.enter_context(contenders.job_folder(CONFIGS[name], 2, 1024))
                tasks = {
                    peer: partial(make_peer, folder),
                    "no": partial(contenders.boosted, folder, zero),
                }
                if zero == 1:
                    tasks["yes"] = partial(contenders.boosted, folder, zero, accelerate=True)
                workers = {
                    key: stack.enter_context(Workers(task, 2)) for key, task in tasks.items()
                }
                seconds = alternate(workers, rounds, warm_ups=1)
                peaks = {key: f"{w.peak_bytes() / 2**30:.2f}" for key, w in workers.items()}
            for key in list(tasks)[1:]:
                times = [f"{seconds[key]:.2f}", peer, f"{seconds[peer]:.2f}"]
                gain = f"{seconds[peer] / seconds[key]:.2f}x"
                row([name, str(zero), key, *times, gain, peaks[key], peaks[peer]])
