"""Whole denoising loops at the published models' widths, on random weights, against diffusers."""

import copy
from functools import partial
from typing import Any

import diffusers
import torch
from timing import Machine, alternate, heading, row

from lambent.video import accelerate


def diffusers_pab(transformer: Any) -> None:
    ranges = {"spatial": 2, "temporal": 3, "cross": 6}
    settings = {f"{kind}_attention_block_skip_range": steps for kind, steps in ranges.items()}
    transformer.enable_cache(diffusers.PyramidAttentionBroadcastConfig(**settings))


def _latte(blocks: int) -> Any:
    transformer = diffusers.LatteTransformer3DModel(
        num_layers=blocks,
        num_attention_heads=16,
        attention_head_dim=72,
        in_channels=4,
        out_channels=8,
        patch_size=2,
        caption_channels=4096,
        cross_attention_dim=1152,
        attention_bias=True,
        activation_fn="gelu-approximate",
        norm_type="ada_norm_single",
        norm_elementwise_affine=False,
        num_embeds_ada_norm=1000,
    )
    vae = diffusers.AutoencoderKL(
        block_out_channels=(32,) * 4,
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
    )
    return diffusers.LattePipeline(None, None, vae, transformer, diffusers.DDIMScheduler())


def _cogvideox() -> Any:
    return diffusers.CogVideoXPipeline(
        None,
        None,
        None,
        diffusers.CogVideoXTransformer3DModel(num_layers=1),
        diffusers.CogVideoXDDIMScheduler(),
    )


def _wan() -> Any:
    transformer = diffusers.WanTransformer3DModel(
        num_layers=1, num_attention_heads=12, ffn_dim=8960
    )
    return diffusers.WanPipeline(
        None, None, None, diffusers.FlowMatchEulerDiscreteScheduler(), transformer
    )


def _compare(title: str, pipe: Any, words: int, rounds: int, pab: bool, **settings: Any) -> None:
    pipe.set_progress_bar_config(disable=True)
    pipes = {"diffusers": pipe, "Lambent": accelerate(copy.deepcopy(pipe), "off")}
    if pab:
        pipes["diffusers, PAB"] = theirs = copy.deepcopy(pipe)
        diffusers_pab(theirs.transformer)
        # With so few blocks, reusing the first five blocks' MLPs would flatter us.
        pipes["Lambent, PAB on attention"] = accelerate(copy.deepcopy(pipe), mlp_steps=0)
    positive, negative = torch.randn(
        2, 1, words, 4096, dtype=pipe.transformer.dtype, device=pipe.transformer.device
    )
    settings |= {
        "prompt_embeds": positive,
        "negative_prompt_embeds": negative,
        "negative_prompt": None,
        "output_type": "latent",
    }
    for each in pipes.values():
        each(**settings | {"num_inference_steps": 2})
    seconds = alternate(
        {name: partial(each, **settings) for name, each in pipes.items()}, rounds, warm_ups=0
    )
    for name, time in seconds.items():
        row([title, name, f"{time:.2f}", f"{seconds['diffusers'] / time:.2f}x"])


def run(machine: Machine, rounds: int) -> None:
    diffusers.utils.logging.set_verbosity_error()
    heading("Guided denoising at the real widths", ["Model", "Denoiser", "s", "Speed-up"])
    if machine.on_card:
        with machine.device:
            whole = _latte(28).to(machine.dtype)
        title = "Latte-1, 16 frames of 512x512, 50 steps"
        _compare(title, whole, 120, rounds=1, pab=True, height=512, width=512)
        return
    compare = partial(_compare, rounds=rounds, pab=False)
    compare(
        "Latte, 2+2 blocks, 16 frames of 8x8 patches, 50 steps",
        _latte(2).to(machine.dtype),
        120,
        rounds=min(rounds, 2),
        pab=True,
        height=128,
        width=128,
    )
    size: dict[str, Any] = {"height": 256, "width": 320, "num_frames": 17, "num_inference_steps": 3}
    compare(
        "CogVideoX-2b, 1 block, 5 frames of 16x20 patches, 3 steps",
        _cogvideox().to(machine.dtype),
        226,
        **size,
    )
    compare("Wan 1.3B, 1 block, the same size", _wan().to(machine.dtype), 512, **size)
