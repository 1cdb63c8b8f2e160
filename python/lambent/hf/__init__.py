"""For transformers models, through their extension points.

Importing this module registers attn_implementation="lambent".
"""

from typing import Any, TypeVar

from lambent.hf.attention import register, split_batch
from lambent.hf.head import fuse_head
from lambent.hf.trainer import optimizer_for_trainer

__all__ = ["accelerate", "fuse_head", "optimizer_for_trainer", "split_batch"]

Model = TypeVar("Model", bound=Any)

register()


def accelerate(model: Model) -> Model:
    """Gives a causal language model our attention and our fused head and loss, in place."""
    model.set_attn_implementation("lambent")
    fuse_head(model)
    return model
