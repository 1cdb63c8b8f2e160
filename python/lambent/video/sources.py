"""What --model names, behind one call: the built-in model, or a diffusers pipeline."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from lambent import devices
from lambent.errors import Error, first_line
from lambent.native import core
from lambent.options import Options
from lambent.video import pipelines, refusals
from lambent.video.caching import Caching, Report

BUILT_IN = Path(__file__).parent / "shapes"

Progress = Callable[[int], None]


class Source(Protocol):
    name: str
    steps: int

    def model(self) -> core.VideoModel: ...

    def sample(
        self, prompt: int, caching: Caching, cluster: core.Cluster, progress: Progress
    ) -> tuple[Tensor, Report]:
        """Frames as [frames, height, width, 3], from 0 to 1. Only the first rank's count."""


def load(options: Options, prompts: list[str]) -> Source:
    folder = BUILT_IN if options["model"] == "shapes" else Path(options["model"])
    config = folder / "config.json"
    if config.exists() and not (folder / "model_index.json").exists():
        if b'"_lambent"' not in config.read_bytes():
            raise Error(
                f"{folder} holds one model and no pipeline; name the folder with model_index.json."
            )
        return _Shapes(folder, options, prompts)
    return _Pipeline(options, prompts)


class _Shapes:
    def __init__(self, folder: Path, options: Options, prompts: list[str]) -> None:
        side = json.loads((folder / "config.json").read_text())["sample_size"]
        if {options["height"], options["width"]} - {None, side}:
            raise Error(f"the built-in model makes {side}x{side} clips only; leave the size out.")
        for prompt in [*prompts, options["negative_prompt"]]:
            core.encode_shapes_prompt(prompt)
        self.name, self._options, self._prompts = str(folder), options, prompts
        self._flow = core.FlowOptions()
        for name in ("negative_prompt", "steps", "frames", "guidance"):
            if options[name] is not None:
                setattr(self._flow, name, options[name])
        self.steps = self._flow.steps
        self._model: core.VideoModel | None = None

    def model(self) -> core.VideoModel:
        self._model = self._model or core.VideoModel(
            Path(self.name), self._options["device"], self._options["precision"]
        )
        return self._model

    def sample(
        self, prompt: int, caching: Caching, cluster: core.Cluster, progress: Progress
    ) -> tuple[Tensor, Report]:
        self._flow.prompt, self._flow.seed = self._prompts[prompt], self._options["seed"] + prompt
        schedule = caching.schedule_for(self.model(), self.name, core.flow_timesteps(self.steps))
        generation = core.Generation(self.model(), schedule, cluster)
        return generation.sample_flow(self._flow, progress), Report.of(generation, schedule)


def _load_pipeline(name: str, dtype: torch.dtype) -> Any:
    import diffusers

    if name.startswith((".", "/", "~")) and not Path(name).is_dir():
        raise Error(f"--model {name}: there is no such folder.")
    try:
        index = diffusers.DiffusionPipeline.load_config(name)
    except (OSError, ValueError) as error:
        raise Error(
            f"--model {name} is no pipeline's folder, and the Hub did not give it: "
            f"{first_line(error)}"
        ) from error
    family = refusals.family([str(index.get("_class_name"))])
    for part, origin in index.items():
        if isinstance(origin, list) and origin[0] not in (None, "diffusers", "transformers"):
            raise Error(f"--model {name}: its {part} is code of its own, which is never run.")
    diffusers.utils.logging.disable_progress_bar()
    types = {"default": dtype, "vae": torch.float32 if family == "WanPipeline" else dtype}
    try:
        return getattr(diffusers, family).from_pretrained(name, dtype=types)
    except (OSError, ValueError, RuntimeError) as error:
        raise Error(f"cannot load --model {name}: {first_line(error)}") from error


class _Pipeline:
    def __init__(self, options: Options, prompts: list[str]) -> None:
        self.name, self._seed = options["model"], options["seed"]
        device = devices.choose(options["device"])
        dtype = devices.compute_type(options["precision"], device)
        self._pipe = pipe = _load_pipeline(self.name, dtype)
        self._threads = torch.get_num_threads()
        pipe.set_progress_bar_config(disable=True)
        if hasattr(pipe.vae, "use_tiling"):  # Latte's temporal decoder goes by chunks of frames
            pipe.vae.enable_tiling()

        defaults = {n: p.default for n, p in inspect.signature(pipe.__call__).parameters.items()}
        length = "video_length" if "video_length" in defaults else "num_frames"
        names = {
            "steps": "num_inference_steps",
            "frames": length,
            "height": "height",
            "width": "width",
            "guidance": "guidance_scale",
        }
        self._settings = {
            theirs: options[ours] for ours, theirs in names.items() if options[ours] is not None
        }
        self.steps = (defaults | self._settings)["num_inference_steps"]
        self._check_size(options)

        shared = {n: defaults[n] for n in ("max_sequence_length", "clean_caption") if n in defaults}
        pipe.text_encoder.to(device)
        with torch.no_grad():
            self._texts = [
                pipe.encode_prompt(
                    p, negative_prompt=options["negative_prompt"], device=device, **shared
                )
                for p in prompts
            ]
        pipe.text_encoder = None  # often larger than the denoiser, and of no more use
        pipe.to(device)

    def _check_size(self, options: Options) -> None:
        """Some pipelines would round a size, or fail only after loading."""
        pipe = self._pipe
        patch = pipe.transformer.config.patch_size
        scale = getattr(pipe, "vae_scale_factor_spatial", None) or pipe.vae_scale_factor
        multiple = max(scale * (patch if isinstance(patch, int) else patch[-1]), 8)
        stride = getattr(pipe, "vae_scale_factor_temporal", 1)
        if type(pipe).__name__ == "CogVideoXPipeline":
            stride *= 2  # its VAE adds frames to an even number of latent ones
        for name, step, least in (
            ("height", multiple, multiple),
            ("width", multiple, multiple),
            ("frames", stride, 1),
        ):
            if (value := options[name]) is not None and (value - least) % step:
                below = max(value - (value - least) % step, least)
                raise Error(
                    f"--{name} {value} does not suit this model; use {below} or {below + step}."
                )

    def model(self) -> core.VideoModel:
        return pipelines.borrow_model(self._pipe)

    def sample(
        self, prompt: int, caching: Caching, cluster: core.Cluster, progress: Progress
    ) -> tuple[Tensor, Report]:
        threads = torch.get_num_threads()

        def on_step(_pipe: Any, step: int, _timestep: Any, tensors: dict[str, Any]) -> Any:
            progress(step)
            if step + 1 == len(pipe.scheduler.timesteps) and cluster.rank == 0:
                torch.set_num_threads(self._threads)  # the others leave the decoding to this rank
            return tensors

        pipe = self._pipe
        pipelines.attach(pipe, caching, cluster)
        positive, negative = self._texts[prompt]
        frames = pipe(
            prompt_embeds=positive,
            negative_prompt_embeds=negative,
            negative_prompt=None,
            generator=torch.Generator().manual_seed(self._seed + prompt),
            callback_on_step_end=on_step,
            output_type="pt" if cluster.rank == 0 else "latent",
            **self._settings,
        ).frames
        torch.set_num_threads(threads)
        return frames[0].permute(0, 2, 3, 1).float().cpu(), pipelines.report(pipe)
