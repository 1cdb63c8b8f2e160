"""A diffusers pipeline with Pyramid Attention Broadcast.

python video_pab.py maxin-cn/Latte-1 "a fox in snow"
"""

import sys

import diffusers
import torch

import lambent

device = "cuda" if torch.cuda.is_available() else "cpu"
pipe = diffusers.DiffusionPipeline.from_pretrained(sys.argv[1], torch_dtype=torch.bfloat16)
lambent.video.accelerate(pipe.to(device), cache="pab")
frames = pipe(sys.argv[2], output_type="pil").frames[0]
diffusers.utils.export_to_gif(frames, "clip.gif")
print(lambent.video.report(pipe))
