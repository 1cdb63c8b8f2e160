"""PAB written plainly from its rule, on diffusers' own modules."""

import itertools

import diffusers

DEFAULTS = {
    diffusers.LattePipeline: {
        "spatial": 2,
        "temporal": 3,
        "cross": 6,
        "window": (100, 800),
        "mlp": (720, 640, 560, 480, 400),
    },
    diffusers.CogVideoXPipeline: {"spatial": 2, "window": (100, 850)},
    diffusers.WanPipeline: {"spatial": 2, "cross": 6, "window": (100, 850)},
}


def _wrap(pipe, module, reuses, gate):
    """gate() is the module's present gate, where the gated output is what is stored."""
    compute, stored, calls = module.forward, {}, itertools.count()
    branches = 2 if isinstance(pipe, diffusers.WanPipeline) else 1

    def forward(*arguments, **named):
        step, branch = divmod(next(calls), branches)
        if not reuses(step, pipe.scheduler.timesteps[step]):
            stored[branch] = compute(*arguments, **named), gate()
            return stored[branch][0]
        output, old_gate = stored[branch]
        return (
            output if old_gate is None else output * old_gate / gate()
        )  # the block gates it again

    module.forward = forward


def apply(pipe):
    """For one generation."""
    rule = DEFAULTS[type(pipe)]

    def attention(kind):
        low, high = rule["window"]
        return lambda step, t: step % rule[kind] != 0 and low < t < high

    def mlp(step, _):
        return any(t in rule["mlp"] for t in pipe.scheduler.timesteps[max(step - 2, 0) : step])

    model, latest = pipe.transformer, {}
    if "temporal" not in rule:
        for block in getattr(model, "blocks", None) or model.transformer_blocks:
            _wrap(pipe, block.attn1, attention("spatial"), lambda: None)
            if "cross" in rule:
                _wrap(pipe, block.attn2, attention("cross"), lambda: None)
        return

    def gate(block, index):
        return lambda: (block.scale_shift_table + latest[block].unflatten(1, (6, -1)))[
            :, index, None
        ]

    for kind, blocks in (
        ("spatial", model.transformer_blocks),
        ("temporal", model.temporal_transformer_blocks),
    ):
        for number, block in enumerate(blocks):
            block.register_forward_pre_hook(
                lambda block, arguments: latest.update({block: arguments[4]})
            )
            _wrap(pipe, block.attn1, attention(kind), gate(block, 2))
            if kind == "spatial":
                _wrap(pipe, block.attn2, attention("cross"), lambda: None)
            if number < 5:
                _wrap(pipe, block.ff, mlp, gate(block, 5))
