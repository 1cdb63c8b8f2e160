"""Our attention behind transformers' AttentionInterface, on one rank or over a group."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import transformers
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from lambent import ops
from lambent.errors import Error

_NO_LABEL = -100
_UNSUPPORTED = ("softcap", "s_aux", "position_bias", "head_mask")
_described = WeakTensorKeyDictionary()


@dataclass
class SequenceSplit:
    """Travels among a model's keywords, from split_batch to each attention layer."""

    group: Any
    documents: Tensor
    uses: int = 0


def _starts(borders: Tensor) -> Tensor:
    """From [batch, length - 1] flags between neighbours to where documents start."""
    return torch.nn.functional.pad(borders, (1, 0), value=True).flatten().nonzero()[:, 0].cpu()


def _describe(mask: Tensor) -> dict[str, Any] | None:
    """A causal mask of padding, packed documents and a window, in our terms. None for any other."""
    if mask.dtype != torch.bool or mask.shape[1] != 1 or mask.shape[2] != mask.shape[3]:
        return None
    sees = mask[:, 0]
    real, joined = sees.diagonal(0, 1, 2), sees.diagonal(-1, 1, 2)
    borders = (real[:, 1:] != real[:, :-1]) | (real[:, 1:] & ~joined)
    window = int(sees.sum(2).max())
    document = torch.nn.functional.pad(borders.cumsum(1), (1, 0))
    ours = (document[:, :, None] == document[:, None, :]).tril().triu(1 - window)
    if not torch.equal(ours & real[:, :, None], sees & real[:, :, None]):
        return None
    return {"window": window, "documents": _starts(borders)}


def _attention(
    module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **settings: Any
) -> Any:
    split = settings.pop("sequence_split", None)
    causal = settings.get("is_causal")
    causal = getattr(module, "is_causal", True) if causal is None else causal
    rules: dict[str, Any] | None = None
    if split:
        split.uses += 1
        window = settings.get("sliding_window") or 0
        rules = {"group": split.group, "documents": split.documents, "window": window}
    elif mask is None:
        # In a static cache's first pass, the keys past the queries are empty.
        rules = None if causal and 1 < q.shape[2] < k.shape[2] else {}
    elif causal and len(mask) == len(q) and not torch.compiler.is_compiling():
        if mask not in _described:
            _described[mask] = _describe(mask)
        rules = _described[mask]
    unsupported = [name for name in _UNSUPPORTED if settings.get(name) is not None]
    if unsupported or q.shape[3] != v.shape[3]:
        if split or {"softcap", "s_aux"} & set(unsupported):  # which PyTorch's would drop
            reason = unsupported[0] if unsupported else "values of another width"
            raise Error(f"Lambent's attention has no {reason}, which this model needs.")
        rules = None
    if rules is None:
        return transformers.AttentionInterface()["sdpa"](module, q, k, v, mask, **settings)
    dropout, scale = settings.get("dropout", 0.0), settings.get("scaling")
    return ops.attention(q, k, v, causal, dropout, scale=scale, **rules).transpose(1, 2), None


def register() -> None:
    transformers.AttentionInterface.register("lambent", _attention)
    masks = transformers.AttentionMaskInterface
    masks.register("lambent", masks()["sdpa"])


def _check_uses(model: Any, _: object, keywords: dict[str, Any], __: object) -> None:
    split = keywords.get("sequence_split")
    if split and split.uses < model.config.num_hidden_layers:
        raise Error("this model has layers that do not attend through us, so it cannot be split.")


def _check_splittable(model: Any) -> None:
    config = model.config
    if config._attn_implementation != "lambent":
        raise Error('split_batch needs attn_implementation="lambent", or lambent.hf.accelerate.')
    rotary = str(getattr(config, "rope_parameters", ""))
    layers = set(getattr(config, "layer_types", None) or ()) - {
        "full_attention",
        "sliding_attention",
    }
    if layers or "dynamic" in rotary or "longrope" in rotary or hasattr(config, "mamba_d_conv"):
        raise Error(
            "this model mixes or scales positions outside attention, so it cannot be split."
        )
    if _check_uses not in model._forward_hooks.values():
        model.register_forward_hook(_check_uses, with_kwargs=True)


def split_batch(model: Any, batch: Mapping[str, Tensor], group: Any = None) -> dict[str, Any]:
    """This rank's stretch of every sequence, as the keywords for a causal language model.

    All ranks of the group, by default the world, pass the same batch. The mean of their losses is
    the batch's loss, so the mean of their gradients, which boost takes, is its gradient.
    """
    _check_splittable(model)
    if unknown := batch.keys() - {"input_ids", "labels", "attention_mask", "position_ids"}:
        raise Error(f"split_batch cannot split {sorted(unknown)}.")
    if not dist.is_initialized():
        return dict(batch)
    group = group or dist.group.WORLD
    ids = batch["input_ids"]
    if ids.shape[1] < group.size():
        raise Error(f"{ids.shape[1]} tokens are too few for {group.size()} ranks.")
    positions = batch.get("position_ids", torch.arange(ids.shape[1], device=ids.device))
    positions = positions.expand_as(ids)
    padding = batch.get("attention_mask")
    borders = positions.diff() != 1 if padding is None else padding.long().diff() != 0

    def mine(x: Tensor) -> Any:
        return x.tensor_split(group.size(), 1)[group.rank()].contiguous()

    inputs: dict[str, Any] = {
        "input_ids": mine(ids),
        "position_ids": mine(positions),
        "attention_mask": torch.ones_like(mine(ids)),  # so that no mask is built
        "use_cache": False,
        "sequence_split": SequenceSplit(group, _starts(borders)),
    }
    if "labels" in batch:
        shifted = torch.nn.functional.pad(batch["labels"][:, 1:], (0, 1), value=_NO_LABEL)
        inputs["labels"] = inputs["shift_labels"] = mine(shifted)
        inputs["num_items_in_batch"] = (shifted != _NO_LABEL).sum().clamp_min(1) / group.size()
    return inputs
