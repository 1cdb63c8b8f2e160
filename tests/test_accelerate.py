"""What accelerate() does to a user's pipeline, and what it refuses."""

import accelerate as hugging_face_accelerate
import diffusers
import peft
import pytest
import torch
from lambent.native import core
from lambent.video.pipelines import borrow_model
from matching import distance
from tiny_pipelines import generate, make_pipeline

import lambent
from lambent.video import accelerate, restore


def test_it_can_be_undone_and_leaves_the_saved_form_alone(tmp_path):
    before = generate(pipe := make_pipeline("wan"))
    assert not generate(accelerate(accelerate(pipe, "off"))).equal(before)
    pipe.save_pretrained(tmp_path)
    assert diffusers.DiffusionPipeline.load_config(tmp_path)["_class_name"] == "WanPipeline"
    restore(pipe)
    assert type(pipe) is diffusers.WanPipeline
    assert generate(pipe).equal(before)


def test_it_computes_on_the_pipelines_own_weights():
    pipe = make_pipeline("latte")
    held = core.pooled_bytes()
    model = borrow_model(pipe)
    assert core.pooled_bytes() == held
    del model
    generate(accelerate(pipe, "off"))
    pipe.transformer.load_state_dict(
        make_pipeline("latte", seed=1).transformer.state_dict(), assign=True
    )
    assert distance(generate(pipe), generate(make_pipeline("latte", seed=1))) < 1e-4


def add_lora(pipe):
    pipe.transformer.add_adapter(
        peft.LoraConfig(r=2, target_modules=["to_q"], init_lora_weights=False)
    )


def quantise(pipe):
    weight = pipe.transformer.blocks[0].ffn.net[2].weight
    weight.data = weight.data.to(torch.float8_e4m3fn)


class OwnRope(torch.nn.Module):
    def forward(self, x):
        return x


PAB = diffusers.PyramidAttentionBroadcastConfig(spatial_attention_block_skip_range=2)
ATTACHMENTS = [
    (add_lora, "LoRA; call pipe.fuse_lora"),
    (
        lambda pipe: hugging_face_accelerate.cpu_offload_with_hook(pipe.transformer, "cpu"),
        "CPU offload",
    ),
    (lambda pipe: hugging_face_accelerate.cpu_offload(pipe.transformer, "cpu"), "CPU offload"),
    (
        lambda pipe: pipe.transformer.enable_group_offload(
            torch.device("cpu"), offload_type="leaf_level"
        ),
        "CPU offload",
    ),
    (lambda pipe: pipe.transformer.enable_layerwise_casting(), "quantises"),
    (quantise, "quantised weights"),
    (lambda pipe: pipe.transformer.enable_cache(PAB), "diffusers' pyramid_attention_broadcast"),
    (
        lambda pipe: pipe.transformer.blocks[1].register_forward_hook(print),
        r"transformer\.blocks\.1 has: a hook",
    ),
    (lambda pipe: pipe.transformer.blocks[0].attn1.set_processor(print), "attention processor"),
    (lambda pipe: setattr(pipe.transformer, "rope", OwnRope()), "not diffusers' own, in OwnRope"),
    (lambda pipe: pipe.transformer.compile(), "torch.compile"),
]


@pytest.mark.parametrize(("attach", "message"), ATTACHMENTS)
def test_nothing_is_silently_bypassed_before_or_after(attach, message):
    attach(before := make_pipeline("wan"))
    with pytest.raises(lambent.Error, match=message):
        accelerate(before)
    assert type(before) is diffusers.WanPipeline
    attach(after := accelerate(make_pipeline("wan")))
    with pytest.raises(lambent.Error, match=message):
        generate(after)


def test_a_fused_lora_works():
    add_lora(pipe := make_pipeline("wan"))
    expected = generate(pipe)
    pipe.fuse_lora()
    pipe.unload_lora_weights()
    assert distance(generate(accelerate(pipe, "off")), expected) < 1e-4


def test_it_works_once_diffusers_own_cache_is_off_again():
    expected = generate(pipe := make_pipeline("wan"))
    pipe.transformer.enable_cache(PAB)
    pipe.transformer.disable_cache()
    assert distance(generate(accelerate(pipe, "off")), expected) < 1e-4


def test_other_pipelines_and_models_are_refused():
    image = diffusers.CogVideoXImageToVideoPipeline(**make_pipeline("cog").components)
    with pytest.raises(lambent.Error, match="image-to-video is not supported"):
        accelerate(image)
    with pytest.raises(lambent.Error, match="Linear: it is not supported; use LattePipeline"):
        accelerate(torch.nn.Linear(1, 1))
    with pytest.raises(lambent.Error, match="'image_dim'"):
        accelerate(make_pipeline("wan", image_dim=8))
    with pytest.raises(lambent.Error, match='"geglu" is not supported'):
        accelerate(make_pipeline("latte", activation_fn="geglu"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cache": "tea"}, "off, pab or tuned"),
        ({"spatial": 0}, "at least 1"),
        ({"ranges": 2}, "cannot take ranges=2"),
        ({"cache": "off", "cross": 2}, "'cross' is not an option"),
        ({"cache": "tuned"}, "make one with `lambent calibrate`"),
    ],
)
def test_bad_options_leave_the_pipeline_as_it_was(options, message):
    with pytest.raises(lambent.Error, match=message):
        accelerate(pipe := make_pipeline("latte"), **options)
    assert type(pipe) is diffusers.LattePipeline


def test_a_schedule_serves_its_own_model_in_any_precision_and_no_other(tmp_path):
    (file := tmp_path / "schedule.json").write_text(
        borrow_model(make_pipeline("latte")).schedule_file("cl")
    )
    accelerate(make_pipeline("latte").to(torch.bfloat16), "tuned", schedule=file)
    for other in (make_pipeline("wan"), make_pipeline("latte", seed=1)):
        with pytest.raises(lambent.Error, match="was made for another model"):
            accelerate(other, "tuned", schedule=file)


def test_a_size_that_the_patches_do_not_fit_is_refused():
    with pytest.raises(lambent.Error, match="5x4 cannot be cut into the model's patches of 1x2x2"):
        generate(accelerate(make_pipeline("latte")), height=40)
