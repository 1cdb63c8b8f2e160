"""A training step in Lambent and in each peer, on the model and the ids in a folder.

All steps have a forward and a backward pass, clipping and an update. Peers get fused AdamW.
"""

import importlib
import json
import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from lambent.inputs import JobFiles
from lambent.native import core
from lambent.options import resolve
from timing import Machine, Task

import lambent
from lambent import devices, groups


@contextmanager
def job_folder(config: Any, batch: int, length: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        np.save(
            f"{folder}/ids.npy",
            np.random.default_rng(0).integers(config.vocab_size, size=(batch, length)),
        )
        yield Path(folder)


def ids_in(folder: Path) -> torch.Tensor:
    return torch.from_numpy(np.load(folder / "ids.npy"))


def plan(folder: Path, **layout: Any) -> core.TrainJob:
    batch = len(ids_in(folder))
    given = {
        "model": folder,
        "data": folder / "ids.npy",
        "out": tempfile.mkdtemp(dir=folder),
        "batch": batch,
        "micro_batch": batch,
        "steps": 10000,
        "eval_split": 0,
        "device": "cpu",
    }
    options = resolve("train", given | layout)
    return core.TrainJob(json.dumps(options), JobFiles(options).for_core(), None)


def ours(folder: Path, **layout: Any) -> Task:
    cluster = groups.cluster(devices.CPU, 1800) if dist.is_initialized() else core.Cluster()
    return core.Trainer(plan(folder, ranks=cluster.size, **layout), cluster).step


def peer_model(folder: Path, **settings: Any) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(folder)
    return transformers.AutoModelForCausalLM.from_config(config, **settings).train()


def peer_step(model: Any, precision: str = "auto", **inputs: Any) -> Task:
    # Plain and sharded parameters cannot be clipped or stepped together.
    kinds: dict[type, list[torch.Tensor]] = {}
    for parameter in model.parameters():
        kinds.setdefault(type(parameter), []).append(parameter)
    optimizers = [torch.optim.AdamW(kind, lr=1e-5, fused=True) for kind in kinds.values()]
    device = next(model.parameters()).device
    bf16 = Machine(device, precision).precision == "bf16"

    def step() -> None:
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            loss = model(**inputs).loss
        loss.backward()
        for kind, optimizer in zip(kinds.values(), optimizers, strict=True):
            torch.nn.utils.clip_grad_norm_(kind, 1.0)
            optimizer.step()
            optimizer.zero_grad()

    return step


def _on_rows(model: Any, folder: Path, split: bool = False, precision: str = "auto") -> Task:
    ids = ids_in(folder).chunk(dist.get_world_size())[dist.get_rank()] if split else ids_in(folder)
    ids = ids.to(next(model.parameters()).device)
    return peer_step(model, precision, input_ids=ids, labels=ids)


def eager(folder: Path, device: str = "cpu", precision: str = "auto") -> Task:
    with torch.device(device):
        return _on_rows(peer_model(folder), folder, precision=precision)


def compiled(folder: Path, device: str = "cpu") -> Task:
    with torch.device(device):
        return _on_rows(torch.compile(peer_model(folder)), folder)


def ddp(folder: Path) -> Task:
    model = torch.nn.parallel.DistributedDataParallel(
        peer_model(folder), gradient_as_bucket_view=True
    )
    return _on_rows(model, folder, split=True)


def fsdp2(folder: Path) -> Task:
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    model = peer_model(folder)
    policy = MixedPrecisionPolicy(Machine().dtype, torch.float32)
    for module in [
        *(m for m in model.modules() if type(m).__name__ in model._no_split_modules),
        model,
    ]:
        fully_shard(module, mp_policy=policy)
    return _on_rows(model, folder, split=True)


def boosted(folder: Path, zero: int, accelerate: bool = False) -> Task:
    """The peers' model and optimizer, under boost."""
    model = peer_model(folder)
    optimizer: torch.optim.Optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    model, optimizer = lambent.boost(
        lambent.hf.accelerate(model) if accelerate else model,
        optimizer,
        zero=zero,
        precision="auto",
        clip=1.0,
    )
    ids = ids_in(folder).chunk(dist.get_world_size())[dist.get_rank()]

    def step() -> None:
        model(input_ids=ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def deepspeed(folder: Path) -> Task:
    """ZeRO-1 on DeepSpeed's CPU path, which is not among the test requirements."""
    os.environ.update(
        DS_ACCELERATOR="cpu", LOCAL_RANK=str(dist.get_rank()), LOCAL_SIZE=str(dist.get_world_size())
    )
    model = peer_model(folder)
    ids = ids_in(folder).chunk(dist.get_world_size())[dist.get_rank()]
    config = {
        "train_micro_batch_size_per_gpu": len(ids),
        "gradient_clipping": 1.0,
        "zero_optimization": {"stage": 1},
        "bf16": {"enabled": Machine().precision == "bf16"},
    }
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    engine = importlib.import_module("deepspeed").initialize(
        model=model, optimizer=optimizer, config=config
    )[0]

    def step() -> None:
        engine.backward(engine(input_ids=ids, labels=ids).loss)
        engine.step()

    return step


def dtensor(folder: Path) -> Task:
    """PyTorch's tensor parallelism for a Llama's blocks, as in its tutorial."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor.parallel import (
        ColwiseParallel,
        RowwiseParallel,
        parallelize_module,
    )

    model = peer_model(folder)
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    styles: dict[str, Any] = {f"self_attn.{name}_proj": ColwiseParallel() for name in "qkv"}
    styles |= {"mlp.gate_proj": ColwiseParallel(), "mlp.up_proj": ColwiseParallel()}
    styles |= {"self_attn.o_proj": RowwiseParallel(), "mlp.down_proj": RowwiseParallel()}
    for block in model.model.layers:
        parallelize_module(block, mesh, styles)
    return _on_rows(model, folder)


def ulysses(folder: Path) -> Task:
    """All-to-alls around PyTorch's attention, under DDP."""
    import transformers
    from torch.distributed.nn.functional import all_to_all_single

    warnings.simplefilter("ignore", FutureWarning)  # the name that every supported torch has
    count = dist.get_world_size()

    def trade(x: torch.Tensor, split: int, join: int) -> torch.Tensor:
        parts = torch.stack(x.chunk(count, split))
        return torch.cat(all_to_all_single(torch.empty_like(parts), parts).unbind(), join)

    def attend(
        _: object,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        *_more: object,
        **_named: object,
    ) -> tuple[torch.Tensor, None]:
        q, k, v = (trade(x.to(v.dtype), 1, 2) for x in (q, k, v))
        out = torch.nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=True, enable_gqa=True
        )
        return trade(out, 2, 1).transpose(1, 2), None

    transformers.AttentionInterface.register("ulysses", attend)
    model = torch.nn.parallel.DistributedDataParallel(
        peer_model(folder, attn_implementation="ulysses"), gradient_as_bucket_view=True
    )
    whole = ids_in(folder)
    ids, positions = (
        x.chunk(count, 1)[dist.get_rank()] for x in (whole, torch.arange(whole.size(1))[None])
    )
    return peer_step(model, input_ids=ids, labels=ids, position_ids=positions)
