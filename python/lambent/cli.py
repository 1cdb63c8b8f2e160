"""The `lambent` command. It imports torch only once the options have been checked."""

import argparse
import io
import json
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import lambent
from lambent import launcher, options
from lambent.errors import Error, ReportedElsewhere, first_line

JOBS = {
    "train": "train or fine-tune a model",
    "prepare": "tokenise data ahead of a job",
    "eval": "measure loss and accuracy on held-out data",
    "sample": "continue or answer a prompt",
    "plan": "list the layouts in which a model fits, best first",
    "video": "generate a video from a prompt",
    "calibrate": "find the schedule that --cache tuned uses",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Error(f"{message}; see `{self.prog} --help`.")


def _add_flag(parser: argparse.ArgumentParser, option: dict[str, Any]) -> None:
    kinds: dict[str, dict[str, Any]] = {
        "boolean": {"action": argparse.BooleanOptionalAction},
        "array": {"action": "extend", "nargs": "+"},
        "string": {"metavar": "|".join(option["choices"]) or None},
        "number": {"type": int, "metavar": "N"}
        if option["integer"]
        else {"type": float, "metavar": "X"},
    }
    shown = option["default"] not in (None, "", []) and option["type"] != "boolean"
    text = option["help"] + (f" Default: {option['default']}." if shown else "")
    parser.add_argument("--" + option["name"].replace("_", "-"), help=text, **kinds[option["type"]])


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="lambent", description="Fast training of transformers, and fast video generation."
    )
    parser.add_argument("--version", action="version", version=lambent.__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for job, summary in JOBS.items():
        command = commands.add_parser(job, help=summary, description=summary, allow_abbrev=False)
        for option in options.describe(job):
            _add_flag(command, option)
        command.add_argument(
            "--config", metavar="FILE", help="A TOML file of these options. Flags win."
        )
    demo = commands.add_parser(
        "demo", help="train a small model and make a video, offline, in about a minute"
    )
    demo.add_argument(
        "--out", help="The folder to write. Default: lambent-demo, or the next free name."
    )
    demo.add_argument("--steps", type=int, metavar="N", help="Train for this many steps instead.")
    info = commands.add_parser("info", help="show versions, instruction set, devices and folders")
    info.add_argument("--cmake-dir", action="store_true", help="Print only Lambent_DIR for CMake.")
    return parser


def _run(command: str, given: dict[str, Any]) -> None:
    if command == "demo":
        from lambent.demo import demo

        demo(**given)
    elif command == "info":
        from lambent.info import info

        print(info(**given))
    elif command == "train":
        lambent.train(**given)
    elif command == "prepare":
        print(*lambent.prepare(**given), sep="\n")
    elif command in ("video", "calibrate"):
        options.resolve(command, given)  # before the slow imports
        if command == "video":
            lambent.video.generate(**given)
        else:
            print(lambent.video.calibrate(**given))
    elif command == "plan":
        from lambent.planning import plan, table

        as_json = options.resolve(command, given)["json"]
        print(json.dumps(plan(**given), indent=2) if as_json else table(plan(**given)))
    elif command == "eval":
        score = lambent.evaluate(**given)
        if launcher.leads():
            print(json.dumps(score))
    else:
        lambent.sample(**given, stream=sys.stdout)


def main(arguments: Sequence[str] | None = None) -> None:
    # Or any library that asks whether there is a card starts CUDA, and no rank can be forked.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a sample may have letters that the locale lacks
    try:
        given = vars(_parser().parse_args(arguments))
        _run(given.pop("command"), given)
    except BrokenPipeError:
        sys.exit(141)
    except ReportedElsewhere:
        sys.exit(1)
    except (Error, OSError, ImportError) as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")
    except RuntimeError as error:
        if not any(sign in str(error) for sign in ("out of memory", "can't allocate memory")):
            raise
        sys.exit(f"error: {first_line(error)} (a smaller size, or more ranks, needs less)")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
