"""Small diffusers pipelines of each family, with random weights."""

import diffusers
import torch
import transformers

diffusers.utils.logging.set_verbosity_error()

TEXT = 32
_SIZE = {"num_attention_heads": 2, "attention_head_dim": 24, "num_layers": 2, "in_channels": 4}
_LATTE = _SIZE | {
    "out_channels": 8,
    "patch_size": 2,
    "sample_size": 8,
    "caption_channels": TEXT,
    "cross_attention_dim": 48,
    "video_length": 5,
    "attention_bias": True,
    "activation_fn": "gelu-approximate",
    "norm_type": "ada_norm_single",
    "norm_elementwise_affine": False,
    "num_embeds_ada_norm": 1000,
}
_COG = _SIZE | {
    "attention_head_dim": 16,
    "out_channels": 4,
    "time_embed_dim": 12,
    "text_embed_dim": TEXT,
    "sample_width": 4,
    "sample_height": 4,
    "sample_frames": 9,
    "max_text_seq_length": 226,
}
_WAN = _SIZE | {"out_channels": 4, "text_dim": TEXT, "freq_dim": 32, "ffn_dim": 50}
TRANSFORMERS = {
    "latte": (diffusers.LatteTransformer3DModel, _LATTE),
    "latte variants": (
        diffusers.LatteTransformer3DModel,
        _LATTE
        | {
            "norm_elementwise_affine": True,
            "attention_bias": False,
            "activation_fn": "gelu",
            "sample_size": 128,
        },
    ),
    "cog": (diffusers.CogVideoXTransformer3DModel, _COG),
    "cog rotary": (
        diffusers.CogVideoXTransformer3DModel,
        _COG | {"use_rotary_positional_embeddings": True},
    ),
    "cog 1.5": (
        diffusers.CogVideoXTransformer3DModel,
        _COG
        | {
            "use_rotary_positional_embeddings": True,
            "patch_size_t": 2,
            "patch_bias": False,
            "sample_height": 8,
            "sample_width": 8,
        },
    ),
    "wan": (diffusers.WanTransformer3DModel, _WAN),
    "wan variants": (
        diffusers.WanTransformer3DModel,
        _WAN | {"cross_attn_norm": False, "attention_head_dim": 14},
    ),
}
FAMILIES = ["latte", "cog rotary", "wan"]


def make_transformer(name, seed=0, **changes):
    """No weight has a neutral value."""
    torch.manual_seed(seed)
    kind, settings = TRANSFORMERS[name]
    model = kind(**settings | changes).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.add_(torch.randn_like(parameter), alpha=0.05)
    return model


def make_pipeline(name, text=False, **changes):
    """With `text`, it takes prompts, and not only their embeddings."""
    parts = {
        "transformer": make_transformer(name, **changes),
        "tokenizer": None,
        "text_encoder": None,
    }
    if text:
        config = transformers.T5Config(d_model=TEXT, d_ff=8, d_kv=4, num_layers=1, num_heads=2)
        encoder = (
            transformers.UMT5EncoderModel(
                transformers.UMT5Config(
                    vocab_size=32128, d_model=TEXT, d_ff=8, d_kv=4, num_layers=1
                )
            )
            if name.startswith("wan")
            else transformers.T5EncoderModel(config)
        )
        pieces = ["<pad>", "</s>", "<unk>", *"▁abcdefghijklmnopqrstuvwxyz"]
        parts |= {
            "tokenizer": transformers.T5Tokenizer(vocab=[(piece, 0.0) for piece in pieces]),
            "text_encoder": encoder.eval(),
        }
    narrow = {
        "block_out_channels": (8,) * 4,
        "layers_per_block": 1,
        "norm_num_groups": 2,
        "latent_channels": 4,
    }
    if name.startswith("latte"):
        vae = diffusers.AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            **narrow,
        )
        pipe = diffusers.LattePipeline(
            vae=vae, scheduler=diffusers.DDIMScheduler(clip_sample=True), **parts
        )
    elif name.startswith("cog"):
        pipe = diffusers.CogVideoXPipeline(
            vae=diffusers.AutoencoderKLCogVideoX(**narrow),
            scheduler=diffusers.CogVideoXDDIMScheduler(),
            **parts,
        )
    else:
        vae = diffusers.AutoencoderKLWan(
            base_dim=4,
            z_dim=4,
            dim_mult=[1] * 4,
            num_res_blocks=1,
            latents_mean=[0] * 4,
            latents_std=[1] * 4,
        )
        pipe = diffusers.WanPipeline(
            vae=vae, scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=3), **parts
        )
    pipe.set_progress_bar_config(disable=True)
    return pipe


def generate(pipe, steps=10, seed=0, videos=1, frames=None, **settings):
    """The final latents, of 3 x 2 patches a frame."""
    generator = torch.Generator().manual_seed(seed)
    words = 226 if isinstance(pipe, diffusers.CogVideoXPipeline) else 7
    positive, negative = torch.randn(2, videos, words, TEXT, generator=generator).to(
        pipe.transformer.dtype
    )
    given = {"num_frames": frames or 9}
    if isinstance(pipe, diffusers.LattePipeline):
        given = {"video_length": frames or 5, "mask_feature": False}
    given |= {
        "prompt_embeds": positive,
        "negative_prompt_embeds": negative,
        "negative_prompt": None,
        "height": 48,
        "width": 32,
        "num_inference_steps": steps,
        "guidance_scale": 2.0,
        "generator": generator,
        "output_type": "latent",
    }
    return pipe(**given | settings).frames
