"""The operators as torch sees them: opcheck, autocast and torch.compile."""

import pytest
import torch
from matching import distance

from lambent import ops

library = torch.ops.lambent


def values(*shape, dtype=torch.float32):
    return torch.randn(*shape, dtype=dtype, requires_grad=True)


def calls(dtype):
    torch.manual_seed(0)
    q, k, v = (values(2, heads, 9, 8, dtype=dtype) for heads in (4, 2, 2))
    x, seed, angles = values(2, 5, 8, dtype=dtype), torch.tensor(3), torch.randn(9, 4)
    return {
        "attention": (library.attention, q, k, v, True, 0.0, None, 0, None, None),
        "packed": (library.attention, q, k, v, False, 0.2, 0.5, 3, torch.tensor([0, 4]), seed),
        "norm": (library.norm, x, None, values(8), values(8), True, 1e-5, 0.0, None),
        "residual": (library.norm, x, values(2, 5, 8), values(8), None, False, 1e-5, 0.1, seed),
        "activate": (library.activate, x, values(8), "gelu", False),
        "gated": (library.activate, x, None, "silu", True),
        "rotary": (library.rotary, q, angles.cos(), angles.sin(), False),
        "head": (library.linear_cross_entropy, x, values(11, 8), torch.randint(11, (2, 5)), 3),
    }


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=["kernels", "aten"])
@pytest.mark.parametrize("name", calls(torch.float32))
def test_opcheck(name, dtype):
    operator, *arguments = calls(dtype)[name]
    assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}


def block(x, weight, labels):
    h, total = ops.layer_norm(x, weight[0], residual=x, dropout=0.1)
    q = ops.rotary(h.unflatten(2, (2, 8)).transpose(1, 2), *2 * [x.detach()[0, :, :4]])
    h = ops.attention(q, q, q, dropout=0.1, documents=[0, 3]).transpose(1, 2).flatten(2)
    return ops.linear_cross_entropy(ops.swiglu(torch.cat([h, total], 2)), weight, labels)


@pytest.mark.parametrize("autocast", [False, True])
def test_one_compiled_graph_serves_all_lengths(autocast):
    torch.compiler.reset()
    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend="aot_eager")
    for length in (7, 12):
        inputs = values(3, length, 16), values(11, 16), torch.randint(11, (3, length))
        results = []
        stance = torch.compiler.set_stance("default" if length == 7 else "fail_on_recompile")
        with stance, torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            for function in (compiled, block):
                torch.manual_seed(0)
                loss = function(*inputs)
                results.append([loss, *torch.autograd.grad(loss, inputs[:2])])
        assert all(
            distance(a, b) < (2e-2 if autocast else 1e-5) for a, b in zip(*results, strict=True)
        )


def test_inductor_takes_attention():
    q = values(2, 2, 9, 8)
    results = []
    for wrap in (torch.compile, lambda function: function):
        out = wrap(lambda x: ops.attention(x * 2, x, x) + 1)(q)
        results.append([out, *torch.autograd.grad(out, q, q.detach())])
    assert all(distance(a, b) < 1e-5 for a, b in zip(*results, strict=True))


def test_autocast_casts_what_is_multiplied():
    q, x = values(1, 2, 5, 8), values(4, 8)
    with torch.autocast("cpu", torch.bfloat16):
        assert ops.attention(q, q.bfloat16(), q).dtype == torch.bfloat16
        assert ops.layer_norm(x).dtype == torch.float32
        loss = ops.linear_cross_entropy(x, x, torch.arange(4))
    assert loss == ops.linear_cross_entropy(x.bfloat16(), x, torch.arange(4))
