"""What torchrun or Slurm says of this process."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

from lambent._options import most_ranks
from lambent.errors import Error


@dataclass(frozen=True)
class Launch:
    """This process's place among those that a launcher started."""

    rank: int
    size: int
    local_rank: int

    @staticmethod
    def find(environment: Mapping[str, str] = os.environ) -> "Launch | None":
        # A batch script has SLURM_NTASKS too, but only srun's tasks have the step's count.
        for names in (
            ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
            ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
        ):
            if names[0] in environment and environment.get(names[1], "1") != "1":
                return Launch._checked({name: environment.get(name, "0") for name in names})
            if "TORCHELASTIC_RUN_ID" in environment:
                break  # torchrun has the last word, also under srun
        return None

    @staticmethod
    def _checked(given: dict[str, str]) -> "Launch":
        if all(text.isdecimal() and len(text) < 10 for text in given.values()):
            launch = Launch(*map(int, given.values()))
            if launch.rank < launch.size <= most_ranks:
                return launch
        shown = ", ".join(f"{name}={text!r:.20}" for name, text in given.items())
        raise Error(f"the launcher set {shown}, which is not one of up to {most_ranks:,} ranks.")


def launched() -> int | None:
    """How many ranks a launcher started, if one did."""
    launch = Launch.find()
    return launch.size if launch else None


def leads() -> bool:
    launch = Launch.find()
    return launch is None or launch.rank == 0


def default_to_slurms_master() -> None:
    if "SLURM_STEP_NODELIST" not in os.environ:
        return
    if "MASTER_ADDR" not in os.environ:
        if not shutil.which("scontrol"):  # as in most containers
            raise Error("there is no scontrol to find the first node; set MASTER_ADDR to its name.")
        hosts = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
        os.environ["MASTER_ADDR"] = subprocess.check_output(hosts, text=True).split()[0]
    step = int(os.environ["SLURM_JOB_ID"]) * 7 + int(os.environ["SLURM_STEP_ID"])
    os.environ.setdefault("MASTER_PORT", str(20000 + step % 10000))
