"""Fast training of transformers on LibTorch.

Importing this package does not import torch; the first use of one of its parts does.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from lambent._options import version as __version__
from lambent.errors import Error

if TYPE_CHECKING:
    from lambent import distributed, nn, ops, optim, video
    from lambent.jobs import evaluate, prepare, sample, train

__all__ = [
    "Error",
    "__version__",
    "distributed",
    "evaluate",
    "nn",
    "ops",
    "optim",
    "prepare",
    "sample",
    "train",
    "video",
]


def __getattr__(name: str) -> Any:
    if name in ("distributed", "nn", "ops", "optim", "video"):
        return importlib.import_module(f"lambent.{name}")
    if name in __all__:
        return getattr(importlib.import_module("lambent.jobs"), name)
    raise AttributeError(f"module 'lambent' has no attribute {name!r}")


if "torch" in sys.modules:  # older versions of torch do not find the backend by its entry point
    importlib.import_module("lambent.distributed")
