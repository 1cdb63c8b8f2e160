"""Sequence and 2D parallelism in users' own models, against one process."""

import copy

import pytest
import torch
import torch.distributed as dist
from lambent.distributed import launch
from matching import distance
from torch.distributed.device_mesh import init_device_mesh

import lambent


def attention_and_gradients(inputs, given, **options):
    inputs = [x.clone().requires_grad_() for x in inputs]
    results = lambent.ops.attention(*inputs, return_lse=True, **options)
    return [*results, *torch.autograd.grad(results, inputs, given)]


@pytest.mark.parametrize(
    ("lengths", "key_heads", "mode", "backend"),
    [
        ([150, 151], 4, "ring", "lambent"),
        ([150, 151], 1, "ulysses", "lambent"),
        ([200, 0, 101], 2, "auto", "lambent"),
        ([75, 75, 75, 76], 2, "auto", "lambent"),
        ([75, 75, 75, 76], 2, "auto", "gloo"),
    ],
)
def test_attention_over_a_group(form, lengths, key_heads, mode, backend):
    torch.manual_seed(0)
    inputs = [torch.randn(2, heads, 301, 10) for heads in (4, key_heads, key_heads)]
    given = [torch.randn(2, 4, 301, 10), torch.randn(2, 4, 301)]
    padded = {"documents": [40, 41, 280, 301 + 155]}  # the first row's last 21 tokens are padding
    masks = [
        {"causal": causal} | extra
        for causal in (True, False)
        for extra in (
            {},
            {"dropout": 0.2, "seed": 3},
            padded | {"dropout": 0.2, "seed": 3},
            {"window": 50},
        )
    ]
    expected = [attention_and_gradients(inputs, given, **mask) for mask in masks]

    def on_rank():
        def mine(tensors):
            return [x.split(lengths, 2)[dist.get_rank()] for x in tensors]

        for mask, wanted in zip(masks, expected, strict=True):
            ours = attention_and_gradients(
                mine(inputs), mine(given), group=dist.group.WORLD, mode=mode, **mask
            )
            assert max(map(distance, ours, mine(wanted))) < 1e-5, mask

    launch(on_rank, len(lengths), backend=backend, timeout=60)


def test_ranks_with_other_generators_drop_as_the_first_would_alone():
    q = torch.randn(1, 2, 20, 8)

    def on_rank():
        torch.manual_seed(dist.get_rank())
        part = q.chunk(2, 2)[dist.get_rank()]
        return lambent.ops.attention(part, part, part, dropout=0.5, group=dist.group.WORLD)

    parts = launch(on_rank, 2)
    torch.manual_seed(0)
    assert distance(torch.cat(parts, 2), lambent.ops.attention(q, q, q, dropout=0.5)) < 1e-5


@pytest.mark.parametrize("shape", [(1, 2), (2, 1), (2, 2), (2, 3)])
def test_a_model_of_2d_layers_trains_as_in_one_process(shape):
    torch.manual_seed(0)
    plain = torch.nn.Sequential(
        torch.nn.Linear(12, 36), torch.nn.GELU(), torch.nn.Linear(36, 6, bias=False)
    )
    x = torch.randn(5, 7, 12)

    def train(model, tokens):
        optimizer = lambent.optim.LAMB(model.parameters(), lr=0.05, max_grad_norm=1.0)
        tokens = tokens.clone().requires_grad_()
        for _ in range(3):
            optimizer.zero_grad()
            model(tokens).sin().sum().backward()
            optimizer.step()
        return tokens.grad

    reference = copy.deepcopy(plain)
    of_x = train(reference, x)

    def on_rank():
        mesh = init_device_mesh("cpu", shape)
        row, column = mesh.get_coordinate()

        def mine(whole):
            return whole.tensor_split(shape[0])[row].chunk(shape[1], -1)[column]

        model = torch.nn.Sequential(
            lambent.nn.Linear2d(plain[0], mesh), plain[1], lambent.nn.Linear2d(plain[2], mesh)
        )
        assert distance(train(model, mine(x)), mine(of_x)) < 1e-4
        for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
            assert distance(ours.grad.full_tensor(), theirs.grad) < 1e-4
            assert distance(ours.full_tensor(), theirs) < 1e-5

    launch(on_rank, shape[0] * shape[1], timeout=60)
