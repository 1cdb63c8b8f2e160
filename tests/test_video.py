"""`lambent video`, `lambent calibrate`, and the built-in model and its training."""

import itertools
import json

import av
import diffusers
import numpy as np
import pytest
import skimage.data
import torch
from lambent.distributed import fork
from lambent.native import core
from lambent.options import resolve
from lambent.video.sources import BUILT_IN
from matching import assert_gradients_match, distance
from PIL import Image, ImageSequence
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from tiny_models import step
from tiny_pipelines import FAMILIES, make_pipeline

import lambent
from lambent import cli
from lambent.video import files

COLOURS = {
    "red": (1, 0, 0),
    "green": (0, 1, 0),
    "blue": (0, 0, 1),
    "yellow": (1, 1, 0),
    "cyan": (0, 1, 1),
    "magenta": (1, 0, 1),
}
DIRECTIONS = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0)}
PROMPT = "a red circle moving left"


def shows(frames, colour, direction):
    """One blob of that colour in every frame, which goes steadily that way and no other."""
    lit = frames.max(-1) > 127
    if not all(30 < frame.sum() < 220 for frame in lit):
        return False
    centres = np.array([np.argwhere(frame).mean(0) for frame in lit])
    travel, way = centres[-1] - centres[0], np.array(DIRECTIONS[direction])
    steady = (np.diff(centres[::3], axis=0) @ way > 0).all()
    return (
        steady
        and travel @ way > 8
        and abs(travel @ way[::-1]) < 3
        and np.abs(frames[lit].mean(0) / 255 - COLOURS[colour]).max() < 0.25
    )


@pytest.mark.parametrize("cache", ["off", "pab", "tuned"])
def test_the_built_in_model_shows_what_the_prompt_says(tmp_path, cache):
    cases = list(itertools.product(COLOURS, DIRECTIONS))
    good = 0
    for seed, (colour, direction) in enumerate(cases, 1000):
        prompt = f"A {colour} {('circle', 'square', 'triangle')[seed % 3]}, moving {direction}."
        frames = lambent.video.generate(
            prompt=prompt, out=tmp_path / "a.npy", seed=seed, cache=cache
        ).frames
        good += shows(frames, colour, direction)
        assert not shows(frames[::-1], colour, direction)
    assert good >= 0.9 * len(cases)


def test_the_built_in_model_is_small_and_diffusers_samples_the_same_clip(tmp_path):
    assert sum(path.stat().st_size for path in BUILT_IN.iterdir()) <= 5_000_000
    model = (
        diffusers.LatteTransformer3DModel.from_pretrained(BUILT_IN).float().requires_grad_(False)
    )
    flow = core.FlowOptions()
    flow.prompt, flow.steps = PROMPT, 10
    theirs = core.sample_flow(
        flow, lambda x, t, text: model(x.expand(2, -1, -1, -1, -1), t, text).sample
    )
    ours = lambent.video.generate(
        prompt=PROMPT, out=tmp_path / "a.npy", steps=10, cache="off", precision="fp32"
    ).frames
    assert (theirs * 255 - torch.from_numpy(ours)).abs().max() < 0.6


def read(path):
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".gif":
        return np.stack(
            [frame.convert("RGB") for frame in ImageSequence.Iterator(Image.open(path))]
        )
    with av.open(path) as file:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])


def test_a_gif_of_a_large_photograph_is_as_close_as_pillows_own(tmp_path):
    photo = skimage.data.astronaut()
    files.write(photo[None], tmp_path / "a.gif", 8)
    Image.fromarray(photo).save(tmp_path / "b.gif")
    ours, theirs = (np.square(read(tmp_path / f"{n}.gif") - photo.astype(int)).mean() for n in "ab")
    assert ours <= theirs


@pytest.mark.parametrize(("name", "error"), [("a.npy", 0), ("a.gif", 1), ("a.mp4", 5)])
def test_each_kind_of_file_holds_the_frames(tmp_path, name, error):
    frames = lambent.video.generate(prompt=PROMPT, out=tmp_path / name, steps=10).frames
    assert (frames.shape, frames.dtype) == ((16, 32, 32, 3), np.uint8)
    assert np.abs(read(tmp_path / name).astype(int) - frames).mean() <= error
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_comparison_has_both_clips_their_measures_and_the_schedule(tmp_path):
    video = lambent.video.generate(prompt=PROMPT, out=tmp_path / "a.npy", compare=True, steps=20)
    plain = lambent.video.generate(
        prompt=PROMPT, out=tmp_path / "b.npy", cache="off", steps=20
    ).frames
    left, right = np.split(read(tmp_path / "a.npy")[:, 48:], 2, axis=2)
    assert (left[:, ::8, 2:-2:8] == plain).all()
    assert (right[:, ::8, 2:-2:8] == video.frames).all()
    assert 20 < video.psnr < 100
    assert Image.open(tmp_path / "a.schedule.png").width > 500


def test_psnr_and_ssim_match_scikit_image():
    a = torch.rand(3, 20, 31, 3, dtype=torch.float64)
    b = (a + 0.2 * torch.rand_like(a)).clamp(0, 1)
    assert core.psnr(a, b) == pytest.approx(peak_signal_noise_ratio(a.numpy(), b.numpy()))
    each = [
        structural_similarity(x, y, data_range=1, channel_axis=2)
        for x, y in zip(a.numpy(), b.numpy(), strict=True)
    ]
    assert core.ssim(a, b) == pytest.approx(np.mean(each))


@pytest.mark.parametrize("name", FAMILIES)
def test_a_saved_pipeline_gives_diffusers_frames_on_any_ranks(tmp_path, name):
    pipe = make_pipeline(name, text=True, **{"video_length": 9} if name == "latte" else {})
    pipe.save_pretrained(tmp_path / "model")
    pipe.vae.enable_tiling()
    size = {"height": 32, "width": 48}
    length = {"video_length" if name == "latte" else "num_frames": 9}
    expected = pipe(
        PROMPT,
        negative_prompt="blur",
        num_inference_steps=4,
        generator=torch.Generator().manual_seed(3),
        output_type="np",
        **size,
        **length,
    ).frames[0]
    given = {
        "model": tmp_path / "model",
        "prompt": PROMPT,
        "negative_prompt": "blur",
        "steps": 4,
        "frames": 9,
        "precision": "fp32",
        **size,
    }
    for ranks in (1, 4):
        frames = lambent.video.generate(
            **given, out=tmp_path / "a.mp4", seed=3, cache="off", ranks=ranks
        ).frames
        assert np.abs(frames - expected * 255).max() < 1

    lambent.video.calibrate(**given | {"precision": "bf16"}, speedup=2, trials=2)
    assert lambent.video.generate(
        **given, out=tmp_path / "a.gif", cache="tuned"
    ).report.skipped == {"stack": (2, 4)}
    with pytest.raises(lambent.Error, match="--height 40 does not suit this model; use 32 or 48"):
        lambent.video.generate(**given | {"height": 40}, out=tmp_path / "a.mp4")
    with pytest.raises(lambent.Error, match="another model"):
        lambent.video.generate(
            **given, out=tmp_path / "a.mp4", cache="tuned", schedule=BUILT_IN / "schedule.json"
        )


def test_calibration_reaches_a_wanted_psnr(tmp_path):
    file = lambent.video.calibrate(
        prompt=PROMPT, out=tmp_path / "s.json", steps=20, psnr=30, trials=20
    )
    video = lambent.video.generate(
        prompt=PROMPT, out=tmp_path / "a.npy", steps=20, cache="tuned", schedule=file, compare=True
    )
    assert video.psnr >= 30
    assert video.report.skipped["stack"][0] >= 5


def test_the_search_finds_the_steps_that_matter():
    wanted = {0, 1, 2, 9, 17}
    row, _ = core.calibrate(
        20,
        None,
        4,
        400,
        lambda row: -sum(min(abs(w - i) for i, a in enumerate(row) if a == "c") for w in wanted),
    )
    assert {i for i, action in enumerate(row) if action == "c"} == wanted


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--prompt", "a red dog"], "does not know the word 'dog'.*red, green.*triangle, left"),
        (["--prompt", "red blue"], "choose red or blue"),
        (["--height", "64"], "32x32 clips only"),
        (["--frames", "17"], "up to 16 frames"),
        (["--out", "a.avi"], r"must end in \.mp4, \.gif or \.npy"),
        (["--out", "gone/a.gif"], "cannot write gone/a.gif"),
        (["--model", "./gone"], "there is no such folder"),
        (["--model", "coded"], "its vae is code of its own, which is never run"),
        (["--cache", "tuned", "--schedule", "coded/model_index.json"], "'version' is missing"),
    ],
)
def test_a_mistake_gets_one_line_and_keeps_the_old_file(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "coded").mkdir()
    (tmp_path / "coded/model_index.json").write_text(
        json.dumps({"_class_name": "WanPipeline", "vae": ["mine", "Vae"]})
    )
    (tmp_path / "a.gif").write_text("old")
    with pytest.raises(SystemExit, match=f"^error: .*{message}.*$"):
        cli.main(["video", "--prompt", PROMPT, "--out", "a.gif", *flags])
    assert (tmp_path / "a.gif").read_text() == "old"


def first_step(out, **options):
    given = {
        "model": "shapes",
        "data": "shapes",
        "out": out,
        "batch": 3,
        "steps": 1,
        "precision": "fp32",
        "device": "cpu",
    }
    job = core.TrainJob(json.dumps(resolve("train", given | options)), core.Inputs(), None)

    def on_rank(cluster):
        run = core.Trainer(job, cluster)
        return run.weights(), step(run)["loss"], run.gradients()

    return fork(on_rank, job.ranks, 60)[0]


def test_training_gradients_match_the_aten_forms_and_any_ranks(tmp_path):
    *_, kernels = first_step(tmp_path / "a")
    assert_gradients_match(first_step(tmp_path / "b", ranks=4, zero=3)[2], kernels)
    core.set_instruction_set("aten")
    assert_gradients_match(kernels, first_step(tmp_path / "c")[2])


def test_training_lowers_the_loss_and_its_model_makes_videos(tmp_path):
    run = lambent.train(model="shapes", data="shapes", out=tmp_path / "out", steps=30, batch=4)
    assert run.eval_loss < run.metrics[0]["eval_loss"] / 4
    one, three = (
        lambent.video.generate(
            model=run.model,
            prompt=PROMPT,
            out=tmp_path / "a.npy",
            steps=5,
            precision="fp32",
            ranks=n,
        ).frames
        for n in (1, 3)
    )
    assert distance(torch.from_numpy(three), torch.from_numpy(one)) < 1e-3
