"""Our denoiser reads a transformer's weights and bypasses its modules, so whatever else has been
attached to them must be refused."""

import inspect
from typing import Any

import torch

from lambent.errors import Error

PIPELINES = ("LattePipeline", "CogVideoXPipeline", "WanPipeline")
_PROCESSORS = ("AttnProcessor", "AttnProcessor2_0", "CogVideoXAttnProcessor2_0", "WanAttnProcessor")
_HOOKS = {"offload": "CPU offload", "casting": "layerwise casting, which quantises the weights"}


def family(names: list[str]) -> str:
    """The supported pipeline among a class and its bases."""
    for name in names:
        if name in PIPELINES:
            return name
    reason = (
        "image-to-video is not supported" if "ImageToVideo" in names[0] else "it is not supported"
    )
    raise Error(f"{names[0]}: {reason}; use {', '.join(PIPELINES)}.")


def _attachment(module: Any) -> str | None:
    hooks = list(getattr(getattr(module, "_diffusers_hook", None), "hooks", ()))
    processor = getattr(module, "processor", None)
    if hasattr(module, "lora_A") or getattr(module, "lora_layer", None):
        return "LoRA; call pipe.fuse_lora() and then pipe.unload_lora_weights()"
    if getattr(module, "_hf_hook", None):
        return "CPU offload or a device map; call pipe.remove_all_hooks()"
    if hooks:
        return next(
            (text for word, text in _HOOKS.items() if word in hooks[0]), f"diffusers' {hooks[0]}"
        )
    if getattr(module, "is_quantized", False) or getattr(module, "hf_quantizer", None):
        return "quantised weights"
    if any(type(p) is not torch.nn.Parameter for p in module.parameters(recurse=False)):
        return "quantised or sharded weights"
    if hasattr(module, "_orig_mod") or module._compiled_call_impl:
        return "torch.compile"
    if processor and type(processor).__name__ not in _PROCESSORS:
        return f"the attention processor {type(processor).__name__}"
    if getattr(processor, "_attention_backend", None) not in (None, "native"):
        return "an attention backend of its own"
    if not inspect.unwrap(type(module).forward).__module__.startswith(("diffusers.", "torch.")):
        return f"a forward that is not diffusers' own, in {type(module).__name__}"
    # Removing one of diffusers' hooks leaves the module's own method in this place.
    replaced = getattr(module.forward, "__func__", None) is not type(module).forward
    return (
        "a hook or a replaced forward"
        if module._forward_hooks or module._forward_pre_hooks or replaced
        else None
    )


def check(pipe: Any) -> None:
    if getattr(pipe, "transformer_2", None) or pipe.config.get("expand_timesteps"):
        raise Error("Wan 2.2 is not supported; use Wan 2.1.")
    for name, module in pipe.transformer.named_modules(prefix="transformer"):
        if attachment := _attachment(module):
            raise Error(f"Lambent's denoiser would bypass what {name} has: {attachment}.")
