"""One long sequence over four ranks, with ring attention inside an unchanged transformers model.

python long_context.py [TOKENS]
"""

import sys

import torch
import transformers

import lambent

LENGTH = int(sys.argv[1]) if len(sys.argv) > 1 else 16384


def train() -> None:
    # With one key head there are no heads to trade, so keys and values go round a ring.
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    sizes = {"vocab_size": 256, "hidden_size": 128, "intermediate_size": 384}
    config = transformers.LlamaConfig(**heads, **sizes, num_hidden_layers=2)
    model = lambent.hf.accelerate(transformers.LlamaForCausalLM(config))
    lamb = lambent.optim.LAMB(model.parameters(), lr=0.02)
    model, optimizer = lambent.boost(model, lamb, precision="auto")

    ids = torch.arange(LENGTH)[None] % 251
    for step in range(5):
        loss = model(**lambent.hf.split_batch(model, {"input_ids": ids, "labels": ids})).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if lambent.join()[0] == 0:
            print(f"step {step + 1}: loss {loss.item():.3f}")


lambent.launch(train, ranks=4)
