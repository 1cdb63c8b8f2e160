"""The models that are timed, as transformers configs, and the work that a step on them needs."""

from typing import Any

import torch
import transformers


def llama(vocabulary: int, width: int, layers: int, heads: int, key_heads: int, mlp: int) -> Any:
    return transformers.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        intermediate_size=mlp,
        max_position_embeddings=131072,
        tie_word_embeddings=True,
        use_cache=False,
    )


CONFIGS = {
    "GPT-2": transformers.GPT2Config(use_cache=False),
    "SmolLM2-135M": llama(49152, 576, 30, 9, 3, 1536),
    "Llama-3.2-1B": llama(128256, 2048, 16, 32, 8, 8192),
    "Llama, 4 layers of 256": llama(2048, 256, 4, 4, 2, 768),
    "Llama, 8 layers of 768": llama(16384, 768, 8, 12, 4, 2048),
    "Llama, 24 layers of 512": llama(2048, 512, 24, 8, 4, 1536),
    "Llama, 24 layers of 2,048": llama(49152, 2048, 24, 16, 16, 5632),
    "Llama, 2 layers of 128": llama(256, 128, 2, 2, 2, 384),
    "GPT-2, 4 layers of 256": transformers.GPT2Config(
        vocab_size=256,
        n_positions=64,
        n_embd=256,
        n_layer=4,
        n_head=16,
        bos_token_id=0,
        eos_token_id=0,
    ),
}


def needed_operations(config: Any, batch: int, length: int) -> float:
    """The products of the forward and backward passes, with the causal half of attention."""
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    matrices = [m for m in model.modules() if isinstance(m, torch.nn.Linear | transformers.Conv1D)]
    for_each_token = 6 * sum(m.weight.numel() for m in matrices)
    for_each_token += 6 * config.num_hidden_layers * length * config.hidden_size
    return float(for_each_token * batch * length)
