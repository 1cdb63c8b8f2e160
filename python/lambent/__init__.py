"""Fast training of transformers on LibTorch.

Importing this package does not import torch; the first use of one of its parts does.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from lambent._options import version as __version__
from lambent.errors import Error

if TYPE_CHECKING:
    from lambent import distributed, hf, nn, ops, optim, video
    from lambent.boosting import boost
    from lambent.distributed import launch
    from lambent.jobs import evaluate, prepare, sample, train
    from lambent.planning import plan
    from lambent.ranks import join

__all__ = [
    "Error",
    "__version__",
    "boost",
    "distributed",
    "evaluate",
    "hf",
    "join",
    "launch",
    "nn",
    "ops",
    "optim",
    "plan",
    "prepare",
    "sample",
    "train",
    "video",
]
_HOMES = {"boost": "boosting", "join": "ranks", "launch": "distributed", "plan": "planning"}
_HOMES |= dict.fromkeys(["evaluate", "prepare", "sample", "train"], "jobs")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"lambent.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"lambent.{name}")
    raise AttributeError(f"module 'lambent' has no attribute {name!r}")


if "torch" in sys.modules:  # older versions of torch do not find the backend by its entry point
    importlib.import_module("lambent.distributed")
