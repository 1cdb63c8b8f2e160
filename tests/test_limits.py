"""Input past a stated limit is refused, by a process that could not have held it."""

import gzip
import json
import struct
import subprocess
import sys

import pytest
from tiny_models import make_ids, make_model

from lambent import hub

# Once torch is loaded, the process may take 512 MiB more and 10 s of processor time for each job.
CAPPED = """
import json, re, resource, sys, time
import lambent.jobs, lambent.native, lambent.ranks, transformers
from lambent import cli
held = 1024 * int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_DATA, (held + (512 << 20), -1))
for command in sys.argv[1:]:
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 10, -1))
    try:
        cli.main(command.split())
    except SystemExit as refusal:
        print(refusal, flush=True)
"""


def config_with(text):
    def damage(folder):
        config = (folder / "config.json").read_text().rstrip().removesuffix("}")
        (folder / "config.json").write_text(f"{config}, {text}}}")

    return damage


def weights_with(header, claimed=None, size=0):
    def damage(folder):
        with (folder / "model.safetensors").open("wb") as file:
            file.write(struct.pack("<Q", claimed or len(header)) + header.encode())
            file.truncate(file.tell() + size)

    return damage


def overlapping(count):
    entry = {"dtype": "F32", "shape": [1 << 26], "data_offsets": [0, 1 << 28]}
    return json.dumps(dict.fromkeys(map(str, range(count)), entry))


MODELS = {
    "nests deeper than 64": config_with('"a": ' + "[" * 100000 + "]" * 100000),
    "more than 8000000 values": weights_with('{"a": [' + "0," * (1 << 24) + "0]}"),
    "the limit is 100 MiB": weights_with("{", claimed=1 << 33, size=1 << 33),
    "overlap": weights_with(overlapping(1000), size=1 << 28),
    "must be from 1 to 4096": config_with('"num_hidden_layers": 1000000000'),
    "must be from 1 to 16777216": config_with('"vocab_size": 1000000000000'),
}
OTHERS = {
    "past the limit of 64 MiB": "prepare --model {gpt2} --data endless.jsonl.gz",
    "1 to 256 ranks": "train --model 0 --data ids.npy --out out --ranks 100000000",
    "--ranks must be at most": "plan --model tiny --ranks 100000000",
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    make_ids(folder / "ids.npy", 3, 20)
    make_model(folder / "0")
    commands = []
    for number, damage in enumerate(MODELS.values(), 1):
        make_model(folder / str(number))
        damage(folder / str(number))
        commands.append(f"eval --model {number} --data ids.npy")
    gigabyte_on_one_line = gzip.compress(b"a" * (1 << 20)) * 1024
    (folder / "endless.jsonl.gz").write_bytes(gzip.compress(b'{"text": "') + gigabyte_on_one_line)
    gpt2 = hub.locate("openai-community/gpt2", weights=False)
    commands += [command.format(gpt2=gpt2) for command in OTHERS.values()]
    printed = subprocess.check_output([sys.executable, "-c", CAPPED, *commands], cwd=folder)
    return dict(zip([*MODELS, *OTHERS], printed.decode().splitlines(), strict=True))


@pytest.mark.parametrize("cause", [*MODELS, *OTHERS])
def test_the_refusal_names_the_limit(refusals, cause):
    assert refusals[cause].startswith("error: ")
    assert cause in refusals[cause]
