"""Fused optimizers with fp32 state. Each is a torch.optim.Optimizer."""

from lambent.optim.apex import FusedLAMB
from lambent.optim.rules import LAMB, LARS, SGD, AdamW

__all__ = ["LAMB", "LARS", "SGD", "AdamW", "FusedLAMB"]
