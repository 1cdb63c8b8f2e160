"""Layers for users' own models."""

from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from lambent import ops
from lambent.errors import Error


class Linear2d(torch.nn.Module):
    """A linear layer on a mesh of (rows, columns), made from the first rank's `linear`.

    Each row has its own tokens, and each column its share of their features: x is
    [..., in / columns] and the result [..., out / columns]. Gradients are those of the sum of all
    ranks' losses. The parameters are DTensors, so Lambent's optimizers use whole norms.
    """

    def __init__(self, linear: torch.nn.Linear, mesh: DeviceMesh) -> None:
        super().__init__()
        if mesh.ndim != 2:
            raise Error(f"Linear2d needs a mesh of (rows, columns), not of {mesh.shape}.")
        rows, columns = mesh.shape
        if (
            linear.in_features % rows
            or linear.in_features % columns
            or linear.out_features % columns
        ):
            raise Error(
                f"Linear2d on {rows}x{columns}: both must divide the {linear.in_features} inputs, "
                f"and the columns the {linear.out_features} outputs."
            )

        def spread(whole: Tensor, *placements: Any) -> torch.nn.Parameter:
            return torch.nn.Parameter(
                distribute_tensor(whole.detach(), mesh, placements), whole.requires_grad
            )

        self.mesh = mesh
        self.weight: Any = spread(linear.weight, Shard(1), Shard(0))
        self.bias: Any = None if linear.bias is None else spread(linear.bias, Replicate(), Shard(0))

    def forward(self, x: Tensor) -> Any:
        bias = None if self.bias is None else self.bias.to_local()
        return ops.grid_linear(
            x, self.weight.to_local(), bias, self.mesh.get_group(1), self.mesh.get_group(0)
        )
