"""What "match" means: docs/testing.md gives the reasons."""

import math

import torch


def distance(ours, theirs):
    """Relative, in L2."""
    assert ours.shape == theirs.shape
    scale = theirs.double().norm().item()
    return (ours.double() - theirs.double()).norm().item() / (scale or 1)


def assert_close(ours, theirs):
    assert abs(ours - theirs) <= 1e-4 * abs(theirs), f"{ours} is not {theirs}"


def assert_gradients_match(ours, theirs):
    assert ours.keys() == theirs.keys()
    squares = sum(g.double().square().sum().item() for g in theirs.values())
    rms = math.sqrt(squares / sum(g.numel() for g in theirs.values()))
    for name, gradient in theirs.items():
        allowed = 1e-4 * gradient.double().norm() + 1e-6 * math.sqrt(gradient.numel()) * rms
        error = (ours[name].double() - gradient).norm()
        assert error <= allowed, (
            f"the gradient of {name} is off by {error / allowed:.1f} allowances"
        )


def _without_key_bias(name, tensor):
    """Its true gradient is zero, so Adam's update of it is amplified rounding."""
    if name.endswith("c_attn.bias"):
        return torch.cat(tensor.chunk(3)[::2])
    return tensor[:0] if name.endswith(("k_proj.bias", "key.bias")) else tensor


def assert_weights_match(ours, theirs, initial):
    assert ours.keys() == theirs.keys()
    for name in theirs:
        a, b, start = (_without_key_bias(name, x[name]).double() for x in (ours, theirs, initial))
        error, moved = (a - b).norm(), (b - start).norm()
        assert error <= 1e-3 * moved, f"{name} is off by {error / moved:.1e} of its change"
