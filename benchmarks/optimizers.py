"""One optimizer step on the tensors of BERT-base, and on many small ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

import timm.optim
import torch
import transformers
from timing import Machine, Task, heading, row

import lambent

# Ours, the peer, and the least bytes that the rule moves for each parameter.
_PAIRS = [
    ("LAMB", "timm Lamb", 28),
    ("LAMB", "fused AdamW", 28),
    ("FusedLAMB", "timm Lamb, clipping", 32),
    ("LARS", "timm Lars", 20),
    ("AdamW", "fused AdamW", 28),
    ("SGD", "fused SGD", 20),
]
_MAKERS: dict[str, Callable[..., Any]] = {
    "LAMB": lambent.optim.LAMB,
    "FusedLAMB": lambent.optim.FusedLAMB,
    "LARS": partial(lambent.optim.LARS, weight_decay=1e-4),
    "AdamW": lambent.optim.AdamW,
    "SGD": lambent.optim.SGD,
    "timm Lamb": partial(timm.optim.Lamb, max_grad_norm=None),
    "timm Lamb, clipping": timm.optim.Lamb,
    "timm Lars": partial(timm.optim.Lars, momentum=0.9, weight_decay=1e-4),
    "fused AdamW": partial(torch.optim.AdamW, fused=True),
    "fused SGD": partial(torch.optim.SGD, momentum=0.9, fused=True),
}


def run(machine: Machine, rounds: int) -> None:
    with torch.device("meta"):
        models = {
            "BERT-base": transformers.BertModel(transformers.BertConfig()),
            "MobileNetV3": timm.create_model("mobilenetv3_large_100"),
        }
    for title, model in models.items():
        parameters = [
            torch.nn.Parameter(torch.randn(p.shape, device=machine.device))
            for p in model.parameters()
        ]
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        count = sum(p.numel() for p in parameters)
        steps: dict[str, Task] = {
            name: make(parameters, lr=1e-4).step for name, make in _MAKERS.items()
        }
        seconds, rate = machine.beside_memory(steps, 2 * rounds)
        heading(
            f"An optimizer step on {title}'s {count / 1e6:.0f}M parameters; "
            f"memory runs at {rate / 1e9:.0f} GB/s",
            ["Lambent", "ms", "Peer", "ms", "Speed-up", "Share of the memory rate"],
        )
        for ours, peer, moved in _PAIRS:
            a, b = seconds[ours], seconds[peer]
            row(
                [
                    ours,
                    f"{a * 1e3:.2f}",
                    peer,
                    f"{b * 1e3:.2f}",
                    f"{b / a:.2f}x",
                    f"{moved * count / a / rate:.0%}",
                ]
            )
