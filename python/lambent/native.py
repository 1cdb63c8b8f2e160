"""Loads the compiled library, if it was built for the torch that is installed."""

import re

import torch

from lambent import _options

if re.findall(r"\d+", torch.__version__)[:3] != _options.torch_version.split("."):
    raise ImportError(
        f"Lambent was built for torch {_options.torch_version}, but torch {torch.__version__} is "
        "installed. Rebuild it from its checkout or git URL: "
        "pip install --force-reinstall --no-deps --no-cache-dir ."
    )

from lambent import _core as core

__all__ = ["core"]
