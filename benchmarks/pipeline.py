"""Two stages with a core each, against one process and against torch.distributed.pipelining."""

from functools import partial
from pathlib import Path
from typing import Any

import contenders
import torch
import torch.distributed as dist
from ranks_step import compare
from timing import Machine, Task

_MICRO_BATCHES = 8


class _Stage(torch.nn.Module):
    """Blocks of a transformers Llama, with the embedding or with the head."""

    def __init__(self, model: Any, blocks: slice, first: bool) -> None:
        super().__init__()
        self.body, self.head = model.model, None if first else model.lm_head
        self.body.layers = self.body.layers[blocks]
        if first:
            self.body.norm = torch.nn.Identity()
        else:
            self.body.embed_tokens = None

    def forward(self, x: torch.Tensor) -> Any:
        with torch.autocast("cpu", torch.bfloat16, enabled=Machine().precision == "bf16"):
            if self.head is None:
                return self.body(input_ids=x).last_hidden_state
            return self.head(self.body(inputs_embeds=x).last_hidden_state)


def pipelining(folder: Path, first_of_second: int) -> Task:
    """1F1B with the same cut. It has no tied weights, so it is spared their sum."""
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    def loss(logits: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        targets = torch.nn.functional.pad(ids[:, 1:], (0, 1), value=-100)
        return torch.nn.functional.cross_entropy(logits.float().flatten(0, 1), targets.flatten())

    first = dist.get_rank() == 0
    blocks = slice(first_of_second) if first else slice(first_of_second, None)
    part, ids = _Stage(contenders.peer_model(folder), blocks, first), contenders.ids_in(folder)
    stage = PipelineStage(part, dist.get_rank(), 2, torch.device("cpu"))
    schedule = Schedule1F1B(stage, _MICRO_BATCHES, loss)
    optimizer = torch.optim.AdamW(part.parameters(), lr=1e-5, fused=True)

    def step() -> None:
        if first:
            schedule.step(ids)
        else:
            schedule.step(target=ids, return_outputs=False)
        torch.nn.utils.clip_grad_norm_(part.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def run(_: Machine, rounds: int) -> None:
    peer: Any = partial(pipelining, first_of_second=5)  # the head is worth two blocks
    peer.__name__ = "pipelining"
    layouts = [
        {"pipeline": 2, "micro_batch": 1, "pipeline_schedule": schedule}
        for schedule in ("zero-bubble", "1f1b")
    ]
    compare("A pipeline", [("Llama, 8 layers of 768", _MICRO_BATCHES, 512, peer, layouts)], rounds)
