"""The models that are timed, as transformers configs, and the work that a step on them needs."""

from typing import Any

import torch
import transformers


def _llama(vocabulary: int, width: int, layers: int, heads: int, key_heads: int, mlp: int) -> Any:
    return transformers.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        intermediate_size=mlp,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
        use_cache=False,
    )


CONFIGS = {
    "GPT-2": transformers.GPT2Config(use_cache=False),
    "SmolLM2-135M": _llama(49152, 576, 30, 9, 3, 1536),
    "Llama, 4 layers of 256": _llama(2048, 256, 4, 4, 2, 768),
}


def needed_operations(config: Any, batch: int, length: int) -> float:
    """The products of the forward and backward passes, with the causal half of attention."""
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    matrices = [m for m in model.modules() if isinstance(m, torch.nn.Linear | transformers.Conv1D)]
    for_each_token = 6 * sum(m.weight.numel() for m in matrices)
    for_each_token += 6 * config.num_hidden_layers * length * config.hidden_size
    return float(for_each_token * batch * length)
