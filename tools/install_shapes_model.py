"""Makes a model from `lambent train --model shapes` the built-in one, in fp16, with a schedule."""

import shutil
import sys
from pathlib import Path

from lambent.video.sources import BUILT_IN
from safetensors.torch import load_file, save_file

from lambent.video import calibrate

WEIGHTS = "diffusion_pytorch_model.safetensors"
# benchmarks/tuned.py judges the schedule on other colours and seeds.
KINDS = ["red circle", "blue square", "cyan triangle", "red square"]
PROMPTS = [f"{kind} {way}" for kind in KINDS for way in ("left", "right", "up", "down")]

trained = Path(sys.argv[1])
shutil.copyfile(trained / "config.json", BUILT_IN / "config.json")
rounded = {name: weight.half() for name, weight in load_file(trained / WEIGHTS).items()}
save_file(rounded, BUILT_IN / WEIGHTS, {"format": "pt"})
calibrate(prompt=PROMPTS, out=BUILT_IN / "schedule.json", speedup=2.5, trials=40)
