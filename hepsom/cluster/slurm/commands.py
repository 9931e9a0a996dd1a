"""SLURM's own commands, each with a time limit."""

import os
import re
import subprocess
from dataclasses import dataclass
from typing import Literal

from hepsom.errors import ClusterError
from hepsom.store.files import digest
from hepsom.store.folder import Folder

ANSWER_SECONDS = 120
TOO_LONG = r"PartitionTimeLimit|\w+MaxWallDurationPerJob\w*"
# Reasons for pending that no amount of waiting cures, and the settings behind them.
HOPELESS = {
    TOO_LONG: "lower slurm.driver_time or slurm.worker_time",
    r"\w+PerJob\w*|MaxMemPerLimit|QOSMin\w+": "change workers, slurm.workers_per_job or memory_gb",
    r"InvalidAccount|AccountNotAllowed": "change slurm.account or slurm.partition",
    r"InvalidQOS|QOSNotAllowed": "change slurm.qos or slurm.partition",
    r"DependencyNeverSatisfied": "remove the dependency from slurm.extra_directives",
}
ENDED = {
    *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL"),
    *("PREEMPTED", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY"),
}


@dataclass(frozen=True)
class Job:
    id: str
    name: str
    state: str
    reason: str
    nodes: str
    elapsed: str

    def __str__(self) -> str:
        where = f"({self.reason})" if self.state == "PENDING" else f"on {self.nodes} for {self.elapsed}"
        return f"job {self.id} is {self.state.lower()} {where}"

    def why_hopeless(self) -> str | None:
        for pattern, remedy in HOPELESS.items():
            if self.state == "PENDING" and re.fullmatch(pattern, self.reason):
                return f"SLURM will never start job {self.id} ({self.reason}); {remedy} in the site profile"
        return None


def reason_to_give_up(job: Job) -> str | None:
    """`why_hopeless`, unless the job is too long only until the backfill scheduler applies its --time-min."""
    reason = job.why_hopeless()
    too_long = reason and re.fullmatch(TOO_LONG, job.reason)
    return None if too_long and "TimeMin=N/A" not in call("scontrol", "show", "job", job.id) else reason


def job_name(role: Literal["driver", "worker"], folder: Folder) -> str:
    """Jobs are found by a name that comes from their folder, so none is lost with the driver that made it."""
    return f"hepsom-{role}-{digest(str(folder.root.resolve()))[:10]}"


def call(*command: str, script: str | None = None) -> str:
    """What a SLURM command prints."""
    # Users set these to taste, and they would filter what we see or cancel.
    tastes = ("SQUEUE_", "SCANCEL_", "SINFO_", "SBATCH_WAIT")
    try:
        done = subprocess.run(
            command,
            input=script or "",
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=ANSWER_SECONDS,
            env={name: value for name, value in os.environ.items() if not name.startswith(tastes)},
            start_new_session=True,
        )
    except FileNotFoundError:
        raise ClusterError(
            f"SLURM's {command[0]} is not on PATH; run this on a cluster's login node, or use --site local"
        ) from None
    except subprocess.TimeoutExpired:
        raise ClusterError(f"{command[0]} gave no answer in {ANSWER_SECONDS} s; try again later") from None
    if done.returncode:
        raise ClusterError("; ".join(done.stderr.strip().splitlines()) or f"{command[0]} failed")
    return done.stdout


def queued(*names: str) -> list[Job]:
    """This user's jobs of these names that have not ended."""
    return _squeue(f"--user={os.getuid()}", f"--name={','.join(names)}")


def find_job(job_id: str) -> Job | None:
    """A job in any state, for as long as SLURM remembers it: some minutes after its end."""
    try:
        return next(iter(_squeue(f"--jobs={job_id}", "--states=all")), None)
    except ClusterError as error:
        if "Invalid job id" in str(error):
            return None
        raise


def exit_status(job: Job) -> int:
    """An ended job's status as a shell would give it. Never 0 unless the job completed."""
    if job.state == "COMPLETED":
        return 0
    code = re.search(r" ExitCode=(\d+):(\d+)", call("scontrol", "--oneliner", "show", "job", job.id))
    status, signal = map(int, code.groups()) if code else (0, 0)
    return status or (128 + signal if 0 < signal < 128 else 1)


def submit(script: str, *options: str) -> str:
    """The new job's id."""
    answer = call("sbatch", "--parsable", *options, script=script)
    # Some sites wrap sbatch and print a notice first.
    if not (job_ids := re.findall(r"^(\d+)(?:;\S+)?$", answer, re.MULTILINE)):
        raise ClusterError(f"sbatch printed no job id: {answer.strip()!r}")
    return job_ids[-1]


def cancel(*job_ids: str) -> None:
    if job_ids:
        call("scancel", "--quiet", *job_ids)


def partition_time_limits(partitions: str | None) -> dict[str, str]:
    """The time limit of each named partition, or of the default one. A limit may be "infinite"."""
    limits = {}
    for line in call("sinfo", "--noheader", "--all", "--format=%P %l").splitlines():
        name, limit = line.split()
        if name.rstrip("*") in partitions.split(",") if partitions else name.endswith("*"):
            limits[name.rstrip("*")] = limit
    return limits


def literal_path(path: object) -> str:
    """A path as sbatch's --output takes it, where % starts a pattern and a backslash escapes."""
    if "\\" in str(path):
        raise ClusterError(f"SLURM cannot write logs under {path}; choose a folder with no backslash")
    return str(path).replace("%", "%%")


def _squeue(*options: str) -> list[Job]:
    lines = call("squeue", "--noheader", "--all", "--format=%i|%T|%r|%N|%M|%j", *options).splitlines()
    rows = [line.split("|", 5) for line in lines]
    return [Job(row[0], row[5], *row[1:5]) for row in rows if len(row) == 6]
