"""Our optimizers in transformers' Trainer."""

from typing import Any

import torch


def optimizer_for_trainer(
    kind: Any, model: torch.nn.Module, arguments: Any, **settings: Any
) -> tuple[torch.optim.Optimizer, None]:
    """For Trainer(optimizers=...), with the rate and the decay of the TrainingArguments.

    Biases and norm weights get neither decay nor a trust ratio.
    """
    trained = [p for p in model.parameters() if p.requires_grad]
    settings = {"lr": arguments.learning_rate, "weight_decay": arguments.weight_decay} | settings
    optimizer = kind([{"params": [p for p in trained if p.dim() > 1]}], **settings)
    plain = {"weight_decay": 0.0} | ({"adapt": False} if "adapt" in optimizer.defaults else {})
    optimizer.add_param_group({"params": [p for p in trained if p.dim() <= 1], **plain})
    return optimizer, None
