"""The device that a job runs on. choose() does not start CUDA, which no fork survives."""

from typing import Any

import torch

from lambent.errors import Error, first_line
from lambent.native import core

CPU = torch.device("cpu")


def cards() -> Any:
    """torch.cuda."""
    return torch.get_device_module(core.card_type())


def choose(option: str) -> torch.device:
    """From --device. A card has no number until it is taken."""
    if option != "cpu" and cards().device_count():
        return torch.device(core.card_type())
    return core.device_for(option if option == "cuda" else "cpu")  # which refuses the first


def take_card(local_rank: int) -> None:
    """Slurm may show a task all the machine's cards, or its own alone. Surplus ranks share."""
    try:
        cards().set_device(local_rank % cards().device_count())
    except RuntimeError as error:
        raise Error(
            f"cannot use the card: {first_line(error)} (Local ranks are forks, so their parent "
            "must not have used CUDA, even in torch.cuda.is_available(). The `lambent` command and "
            "torchrun start afresh.)"
        ) from error


def taken() -> torch.device:
    return torch.device(core.card_type(), cards().current_device())


def identity(device: torch.device) -> str:
    """Of the current card, whatever its number here."""
    return "" if device == CPU else str(cards().get_device_properties(device).uuid)


def compute_type(precision: str, device: torch.device = CPU) -> torch.dtype:
    """From --precision."""
    return torch.bfloat16 if core.uses_bf16(precision, device) else torch.float32
