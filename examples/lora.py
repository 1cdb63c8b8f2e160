"""LoRA on a Hugging Face model, whose frozen weights are sharded over two local ranks.

python lora.py HuggingFaceTB/SmolLM2-135M book.txt
"""

import sys
from pathlib import Path

import peft
import torch
import transformers

import lambent

RANKS, STEPS, LENGTH = 2, 20, 128


def train() -> None:
    rank, ranks = lambent.join()
    tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
    ids = torch.tensor(tokenizer.encode(Path(sys.argv[2]).read_text("utf-8")))
    rows = ids.unfold(0, LENGTH, LENGTH)

    base = lambent.hf.accelerate(transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1]))
    model = peft.get_peft_model(base, peft.LoraConfig(r=8, target_modules="all-linear")).train()
    adamw = torch.optim.AdamW(model.parameters(), lr=1e-3)
    model, optimizer = lambent.boost(model, adamw, zero=3, clip=1.0)

    for step in range(STEPS):
        batch = rows[(step * ranks + rank) % len(rows)][None]
        loss = model(input_ids=batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if rank == 0:
            print(f"step {step + 1}: loss {loss.item():.3f}")
    adapter = {name: p.detach() for name, p in model.named_parameters() if p.requires_grad}
    if rank == 0:
        model.save_pretrained("adapter", state_dict=adapter)


lambent.launch(train, RANKS)
