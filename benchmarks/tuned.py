"""Speed and quality of each cache on the built-in model, on prompts that calibration never saw."""

from collections.abc import Callable
from functools import partial
from statistics import mean
from typing import Any

import diffusers
import torch
from lambent.native import core
from lambent.video.caching import Caching
from lambent.video.sources import BUILT_IN
from timing import Machine, alternate, heading, row
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from video import diffusers_pab

_STEPS = 50
_PROMPTS = [
    f"{colour} {shape} {way}"
    for colour, shape in (("yellow", "circle"), ("magenta", "square"), ("green", "triangle"))
    for way in ("left", "right", "up", "down")
]

Sampler = Callable[[core.FlowOptions], Tensor]


def _flow(index: int) -> core.FlowOptions:
    options = core.FlowOptions()
    options.prompt, options.seed, options.steps = _PROMPTS[index], 500 + index, _STEPS
    return options


def _diffusers(dtype: torch.dtype, pab: bool) -> Sampler:
    model = (
        diffusers.LatteTransformer3DModel.from_pretrained(BUILT_IN).to(dtype).requires_grad_(False)
    )
    if pab:
        diffusers_pab(model)

    def predict(x: Tensor, timesteps: Tensor, text: Tensor) -> Any:
        with model.cache_context("both", timestep=timesteps[0]):
            return model(x.to(dtype), timesteps, text.to(dtype)).sample.float()

    def sample(options: core.FlowOptions) -> Tensor:
        model._reset_stateful_cache()
        return core.sample_flow(options, predict)

    return sample


def _ours(model: core.VideoModel, cache: str, steps: int = _STEPS) -> Sampler:
    def sample(options: core.FlowOptions) -> Tensor:
        options.steps = steps
        schedule = Caching(cache).schedule_for(model, str(BUILT_IN), core.flow_timesteps(steps))
        return core.Generation(model, schedule, core.Cluster()).sample_flow(options, lambda _: None)

    return sample


def _operations(sampler: Sampler) -> tuple[int, int]:
    """In all, and within the blocks."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        sampler(_flow(0))
    in_blocks = [
        sum(ops.values())
        for name, ops in counter.get_flop_counts().items()
        if name.rstrip("0123456789").endswith("blocks.")
    ]
    return counter.get_total_flops(), sum(in_blocks)


def run(machine: Machine, rounds: int) -> None:
    diffusers.utils.logging.set_verbosity_error()
    model = core.VideoModel(BUILT_IN, "cpu", "auto")
    computed = model.scheduled_row(BUILT_IN / "schedule.json").count("c")
    samplers = {
        "diffusers": _diffusers(machine.dtype, pab=False),
        "diffusers, PAB": _diffusers(machine.dtype, pab=True),
        "diffusers, PAB, fp32": _diffusers(torch.float32, pab=True),
        "Lambent, off": _ours(model, "off"),
        "Lambent, pab": _ours(model, "pab"),
        "Lambent, tuned": _ours(model, "tuned"),
        f"Lambent, off, {computed + 1} steps": _ours(model, "off", computed + 1),
    }
    whole, blocks = _operations(samplers["diffusers"])
    with_pab = _operations(samplers["diffusers, PAB"])[0]
    # Ours are bounds: they count the text's keys and values at every step, as diffusers does them.
    operations = [
        whole,
        with_pab,
        with_pab,
        whole,
        None,
        whole - blocks * (1 - computed / _STEPS),
        whole * (computed + 1) / _STEPS,
    ]
    seconds = alternate(
        {name: partial(sampler, _flow(0)) for name, sampler in samplers.items()}, 2 * rounds
    )
    exact = _diffusers(torch.float32, pab=False)
    references = [exact(_flow(i)) for i in range(len(_PROMPTS))]

    heading(
        f"The built-in model, {_STEPS} guided steps; "
        f"quality against uncached fp32, over {len(_PROMPTS)} prompts",
        ["Sampler", "s", "Frames/s", "GFLOP", "PSNR, dB", "SSIM"],
    )
    for (name, sampler), count in zip(samplers.items(), operations, strict=True):
        clips = [sampler(_flow(i)) for i in range(len(_PROMPTS))]
        psnr, ssim = (mean(map(measure, clips, references)) for measure in (core.psnr, core.ssim))
        row(
            [
                name,
                f"{seconds[name]:.3f}",
                f"{16 / seconds[name]:.0f}",
                f"{count / 1e9:.1f}" if count else "",
                f"{psnr:.1f}",
                f"{ssim:.4f}",
            ]
        )
