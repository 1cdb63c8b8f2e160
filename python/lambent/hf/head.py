"""The fused head and loss, through a model's loss_function and hooks on its head."""

from typing import Any

import torch
from torch import Tensor
from transformers.loss.loss_utils import ForCausalLMLoss

from lambent import ops
from lambent.errors import Error

_SCALINGS = ("final_logit_softcapping", "logit_scale", "logits_scaling")


class _FusedHead:
    """In training with labels, the head gets no tokens, and the loss gets the head's input."""

    def __init__(self, head: torch.nn.Linear) -> None:
        self.head = head
        self.wanted = False
        self.features: Tensor | None = None
        self.no_logits: Tensor | None = None

    def before_model(self, model: Any, _: object, keywords: dict[str, Any]) -> None:
        self.wanted = model.training and keywords.get("labels") is not None

    def before_head(self, _: object, inputs: tuple[Tensor]) -> Tensor | None:
        if not self.wanted:
            return None
        self.features = inputs[0]
        return inputs[0][:, :0].detach()

    def after_head(self, _: object, __: object, output: Tensor) -> Tensor | None:
        self.no_logits = output.detach().float() if self.wanted else None
        return self.no_logits

    def after_model(self, _: object, __: object, output: Any) -> None:
        unused, self.features, self.wanted = self.features, None, False
        if unused is not None and output is not None:
            raise Error("this model does not call its loss_function, so its head cannot be fused.")

    def __call__(self, logits: Tensor, labels: Tensor, *more: Any, **settings: Any) -> Any:
        features, self.features = self.features, None
        if features is None:
            return ForCausalLMLoss(logits, labels, *more, **settings)
        if logits is not self.no_logits:
            raise Error("this model changes its logits before the loss, so they cannot be fused.")
        ignored = settings.get("ignore_index", -100)
        shifted = settings.get("shift_labels")
        if shifted is None:
            shifted = torch.nn.functional.pad(labels[..., 1:], (0, 1), value=ignored)
        loss = ops.linear_cross_entropy(features, self.head.weight, shifted, ignored)
        count = settings.get("num_items_in_batch")
        return loss if count is None else loss * (shifted != ignored).sum() / count


def fuse_head(model: Any) -> None:
    """In training with `labels=`, the logits never exist whole, and the output's are empty."""
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model  # under PEFT
    if isinstance(getattr(inner, "_loss_function", None), _FusedHead):
        return
    head, name = inner.get_output_embeddings(), type(inner).__name__
    if type(head) is not torch.nn.Linear or head.bias is not None:
        raise Error(f"the head of {name} is not a plain linear layer without a bias.")
    causal = name.endswith(("ForCausalLM", "LMHeadModel"))
    if not causal or inner.loss_function is not ForCausalLMLoss:
        raise Error(f"{name} does not have a causal language model's loss.")
    if scalings := [key for key in _SCALINGS if getattr(inner.config, key, None)]:
        raise Error(f"{name} has {scalings[0]}, so its head cannot be fused.")
    inner.loss_function = fused = _FusedHead(head)
    model.register_forward_pre_hook(fused.before_model, with_kwargs=True)
    model.register_forward_hook(fused.after_model, always_call=True)
    head.register_forward_pre_hook(fused.before_head)
    head.register_forward_hook(fused.after_head)
