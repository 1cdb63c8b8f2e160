"""The video denoisers and their caches, against diffusers and a plain PAB."""

import json

import pytest
import reference_pab
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st
from lambent.distributed import launch
from lambent.native import core
from lambent.video.pipelines import borrow_model
from matching import distance
from tiny_pipelines import FAMILIES, TEXT, TRANSFORMERS, generate, make_pipeline, make_transformer

import lambent
from lambent.video import accelerate, report


def predict(transformer, latents, timesteps, text, temporal=True):
    config = json.dumps({**transformer.config, "_class_name": type(transformer).__name__})
    model = core.VideoModel(config, dict(transformer.named_parameters()))
    return core.Generation(model, core.Schedule([0]), core.Cluster()).predict(
        0, latents, timesteps, text, None, temporal
    )


@pytest.mark.parametrize("name", ["latte", "latte variants", "cog", "wan", "wan variants"])
def test_one_call_matches(instruction_set, name):
    model = make_transformer(name)
    x, t, text = (
        torch.randn(3, 4, 5, 6, 10),
        torch.tensor([999.0, 310.5, 0]),
        torch.randn(3, 226, TEXT),
    )
    order = (0, 2, 1, 3, 4) if name == "cog" else (0, 1, 2, 3, 4)
    expected = model(
        hidden_states=x.permute(order), timestep=t, encoder_hidden_states=text
    ).sample.permute(order)
    assert distance(predict(model, x, t, text), expected) < 1e-4


@pytest.mark.parametrize("name", TRANSFORMERS)
@pytest.mark.parametrize(
    "settings", [{}, {"guidance_scale": 1.0, "videos": 3}], ids=["guided", "three unguided"]
)
def test_whole_pipelines_match_with_the_cache_off(form, name, settings):
    pipe = make_pipeline(name)
    expected = generate(pipe, **settings)
    assert distance(generate(accelerate(pipe, "off"), **settings), expected) < 1e-4


@pytest.mark.parametrize("settings", [{"enable_temporal_attentions": False}, {"frames": 1}])
def test_latte_as_an_image_model(settings):
    pipe = make_pipeline("latte")
    expected = generate(pipe, **settings)
    assert distance(generate(accelerate(pipe, "off"), **settings), expected) < 1e-4


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_weights_are_as_close_as_in_diffusers(name, dtype):
    pipe = make_pipeline(name)
    latents = torch.randn_like(generate(pipe, steps=1))
    exact = generate(pipe, steps=3, latents=latents)
    theirs = generate(pipe.to(dtype), steps=3, latents=latents.to(dtype))
    assert distance(
        generate(accelerate(pipe, "off"), steps=3, latents=latents.to(dtype)), exact
    ) < 1.5 * distance(theirs, exact)


@pytest.mark.parametrize("name", FAMILIES)
def test_pab_matches_the_rule(name):
    reference = make_pipeline(name, num_layers=6)
    plain = generate(reference, steps=50)
    reference_pab.apply(reference)
    expected = generate(reference, steps=50)
    ours = generate(accelerate(make_pipeline(name, num_layers=6)), steps=50)
    assert distance(ours, expected) < min(1e-4, distance(plain, expected) / 10)


def test_latte_reuses_the_published_counts():
    generate(pipe := accelerate(make_pipeline("latte", num_layers=1)), steps=50)
    assert report(pipe).skipped == {
        "spatial": (17, 50),
        "temporal": (23, 50),
        "cross": (28, 50),
        "mlp": (10, 50),
        "temporal_mlp": (10, 50),
    }


@pytest.mark.parametrize("steps", [13, 31, 77])
def test_pab_reuses_every_kind_at_any_step_count(steps):
    generate(pipe := accelerate(make_pipeline("latte", num_layers=1)), steps=steps)
    assert report(pipe).skipped.keys() == {"spatial", "temporal", "cross", "mlp", "temporal_mlp"}


@pytest.mark.parametrize("name", FAMILIES)
def test_range_one_is_off_bit_for_bit_and_stores_nothing(name):
    pipe = make_pipeline(name)
    off = generate(accelerate(pipe, "off"))
    assert generate(accelerate(pipe, spatial=1, temporal=1, cross=1, mlp_steps=0)).equal(off)
    assert report(pipe).stored_bytes == 0
    assert not generate(accelerate(pipe)).equal(off)


def test_only_what_is_reused_is_stored():
    generate(pipe := accelerate(make_pipeline("latte"), spatial=1, temporal=1, mlp_steps=0))
    assert report(pipe).stored_bytes == 2 * (2 * 5 * 6 * 48 * 4)  # two blocks' cross-attention


@pytest.mark.parametrize("name", FAMILIES)
def test_nothing_is_left_from_an_earlier_call_or_one_that_threw(name):
    def throw(_pipe, step, _timestep, tensors):
        assert step < 5
        return tensors

    expected = generate(accelerate(make_pipeline(name)))
    generate(pipe := accelerate(make_pipeline(name)), seed=1, steps=7)
    with pytest.raises(AssertionError):
        generate(pipe, seed=2, callback_on_step_end=throw)
    assert generate(pipe).equal(expected)


@pytest.mark.parametrize(
    ("name", "key"),
    [("cog", "prompt_embeds"), ("wan", "prompt_embeds"), ("wan", "negative_prompt_embeds")],
)
def test_a_callback_may_change_the_text(name, key):
    def change(_pipe, step, _timestep, tensors):
        return {key: -tensors[key]} if step == 3 else {}

    settings = {"callback_on_step_end": change, "callback_on_step_end_tensor_inputs": [key]}
    expected = generate(pipe := make_pipeline(name), **settings)
    assert distance(generate(accelerate(pipe, "off"), **settings), expected) < 1e-4


def tuned(pipe, folder, row):
    (folder / "schedule.json").write_text(borrow_model(pipe).schedule_file(row))
    return {"cache": "tuned", "schedule": folder / "schedule.json"}


def test_a_skipped_stack_is_forecast_from_its_last_changes(tmp_path):
    row, pipe = "clcrcqqclq", make_pipeline("wan")
    blocks, history, calls = list(pipe.transformer.blocks), [[], []], iter(range(20))

    class Stack(torch.nn.Module):
        def forward(self, x, *arguments):
            step, branch = divmod(next(calls), 2)
            now = pipe.scheduler.timesteps[step].double()
            if row[step] == "c":
                y = x
                for block in blocks:
                    y = block(y, *arguments)
                history[branch].append((now, y - x))
                return y
            times, changes = zip(*history[branch][-1 - "rlq".index(row[step]) :], strict=True)
            powers = torch.linalg.vander(torch.stack(times) - now, N=3)[:, : len(times)]
            return (
                x
                + torch.linalg.solve(powers, torch.stack(changes).flatten(1).double())[0]
                .view_as(x)
                .float()
            )

    pipe.transformer.blocks = torch.nn.ModuleList([Stack()])
    ours = make_pipeline("wan")
    assert distance(generate(accelerate(ours, **tuned(ours, tmp_path, row))), generate(pipe)) < 1e-4
    assert report(ours).skipped == {"stack": (6, 10)}


@given(st.text("crlq", max_size=60), st.integers(1, 120))
def test_a_row_stretches_to_any_step_count(tail, steps):
    row = "c" + tail
    ((_, _, same),) = core.stack_schedule(row, range(len(row))).rows
    ((_, _, stretched),) = core.stack_schedule(row, range(steps)).rows
    assert (same, len(stretched), stretched[0]) == (row, steps, "c")
    assert stretched.count("c") >= min(row.count("c"), row.count("c") * steps // len(row))


@pytest.mark.parametrize("name", [*FAMILIES, "cog"])
@pytest.mark.parametrize("ranks", [2, 3, 4, 7])
def test_ranks_match_one(tmp_path, name, ranks):
    """Seven ranks are more than Latte's frames, and than a frame's patches."""
    pipe = make_pipeline(name)
    cases = [
        ({"cache": "off"}, {"guidance_scale": 1.0}),
        ({"cache": "pab"}, {}),
        (tuned(pipe, tmp_path, "cclcq"), {"videos": 2}),
    ]

    def run(group=None):
        return [
            generate(accelerate(pipe, **caching, group=group), steps=6, **settings)
            for caching, settings in cases
        ]

    expected = run()
    for results in launch(lambda: run(dist.group.WORLD), ranks, timeout=60):
        assert max(map(distance, results, expected)) < 1e-4


def test_a_reused_site_sends_nothing():
    pipe = make_pipeline("latte")

    def sent(cache="pab", **settings):
        generate(accelerate(pipe, cache, group=dist.group.WORLD), steps=50, **settings)
        return report(pipe).sent_bytes

    for always, pab, off in launch(
        lambda: (sent(enable_temporal_attentions=False), sent(), sent("off")), 3
    ):
        assert (pab - always) * 50 == (off - always) * (50 - 23) > 0


@pytest.mark.parametrize(
    ("differ", "message"),
    [
        (lambda r: ({"spatial": 2 + r}, {}), "different steps or cache settings"),
        (lambda r: ({}, {"seed": r}), "different latents or prompts"),
    ],
)
def test_ranks_that_disagree_are_refused(differ, message):
    def on_rank():
        caching, settings = differ(dist.get_rank())
        generate(accelerate(make_pipeline("latte"), group=dist.group.WORLD, **caching), **settings)

    with pytest.raises(lambent.Error, match=message):
        launch(on_rank, 2, timeout=60)
