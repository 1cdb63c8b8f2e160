from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, overload

from torch import Tensor, device

def instruction_sets() -> list[str]: ...
def instruction_set() -> str: ...
def set_instruction_set(name: str, /) -> None: ...
def has_bf16_arithmetic() -> bool: ...
def pooled_bytes() -> int: ...
def empty_cache() -> None: ...
def check_rule(kind: str, options: dict[str, Any], /) -> None: ...
def optimizer_step(
    kind: str,
    groups: Sequence[tuple[dict[str, Any], Sequence[tuple[Tensor, Tensor, dict[str, Any]]]]],
    max_gradient_norm: float,
    gradient_scale: Tensor | None,
    skip: Tensor | None,
    sum_over_shards: Callable[[Tensor], None] | None,
    /,
) -> Tensor: ...

class Inputs:
    @overload
    def __init__(self) -> None: ...
    @overload
    def __init__(
        self, model: Path, preprocessor: Path, data: Sequence[Path], eval_data: Sequence[Path], /
    ) -> None: ...

class Cluster:
    rank: int
    size: int
    @overload
    def __init__(self) -> None: ...
    @overload
    def __init__(
        self, world: str, device: device, split: Callable[[list[list[int]]], str] | None, /
    ) -> None: ...

def run_local_ranks(
    count: int, timeout: float, body: Callable[[Cluster], bytes], /
) -> list[bytes]: ...
def join_backend(
    rank: int,
    world_ranks: list[int],
    timeout: timedelta,
    local_ranks: int,
    share: Callable[[str | None], str],
    /,
) -> Any: ...
def stop_signal() -> int: ...
def noting_stop_signals(body: Callable[[], int], /) -> int: ...

class Stage:
    context: int
    sequences: int
    held_out: int
    batch: int
    steps: int
    warmup: int
    lr: float

class ModelConfig:
    vocabulary: int
    causal: bool
    classifier: bool
    image: tuple[int, int, int] | None
    def __init__(self, model: Path, /) -> None: ...

def is_pretrained(model: Path, /) -> bool: ...

class TrainJob:
    ranks: int
    layout: str
    stages: list[Stage]
    remarks: list[str]
    def __init__(self, options: str, inputs: Inputs, ranks: int | None, /) -> None: ...

class Trainer:
    steps: int
    steps_done: int
    complete: bool
    parameters: int
    def __init__(self, job: TrainJob, cluster: Cluster, /) -> None: ...
    def run(self, observer: Callable[[str], None], /) -> bool: ...
    def step(self) -> str: ...
    def options(self) -> str: ...
    def weights(self) -> dict[str, Tensor]: ...
    def gradients(self) -> dict[str, Tensor]: ...

def check_model(
    model: Path, context: int | None, yarn: bool, layout: str, ranks: int | None, /
) -> int: ...
def evaluate(
    options: str, inputs: Inputs, cluster: Cluster, progress: Callable[[float], None], /
) -> tuple[float, float, int, int]: ...
def sample(
    options: str, prompt: Sequence[int], inputs: Inputs, observer: Callable[[int], None], /
) -> list[int]: ...

class PabOptions: ...

class Schedule:
    rows: list[tuple[str, int, str]]
    def __init__(self, timesteps: Sequence[float], /) -> None: ...

class VideoModel:
    @overload
    def __init__(self, config: str, weights: dict[str, Tensor], /) -> None: ...
    @overload
    def __init__(self, folder: Path, device: str, precision: str, /) -> None: ...
    def pab(self) -> PabOptions: ...
    def pab_schedule(self, timesteps: Sequence[float], options: PabOptions, /) -> Schedule: ...
    def schedule_file(self, row: str, /) -> str: ...
    def scheduled_row(self, file: Path, /) -> str: ...

class FlowOptions:
    prompt: str
    negative_prompt: str
    steps: int
    frames: int
    guidance: float
    seed: int

class Generation:
    seconds: float
    sent_bytes: int
    stored_bytes: int
    skipped: dict[str, tuple[int, int]]
    def __init__(self, model: VideoModel, schedule: Schedule, cluster: Cluster, /) -> None: ...
    def predict(
        self,
        step: int,
        latents: Tensor,
        timesteps: Tensor,
        text: Tensor,
        angles: tuple[Tensor, Tensor] | None,
        temporal: bool,
        /,
    ) -> Tensor: ...
    def sample_flow(self, options: FlowOptions, progress: Callable[[int], None], /) -> Tensor: ...

def stack_schedule(row: str, timesteps: Sequence[float], /) -> Schedule: ...
def calibrate(
    steps: int, psnr: float | None, speedup: float, trials: int, measure: Callable[[str], float], /
) -> tuple[str, float]: ...
def flow_timesteps(steps: int, /) -> list[float]: ...
def encode_shapes_prompt(prompt: str, /) -> Tensor: ...
def sample_flow(
    options: FlowOptions, predict: Callable[[Tensor, Tensor, Tensor], Tensor], /
) -> Tensor: ...
def psnr(a: Tensor, b: Tensor, /) -> float: ...
def ssim(a: Tensor, b: Tensor, /) -> float: ...
