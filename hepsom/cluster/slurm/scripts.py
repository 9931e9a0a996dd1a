"""The text of job scripts. Apart from the site's own shell lines, every value in them is quoted."""

import math
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from hepsom.cluster.pool import worker_command
from hepsom.config.site import DEFAULT_SLURM_WORKERS, Site, slurm_seconds

DRIVER_MEMORY_GB = 8  # the analysis of a large run happens in the driver
REQUEUE_WARNING_SECONDS = 120


@dataclass(frozen=True)
class TimeRequest:
    wanted: str
    least: str  # SLURM lowers the limit as far as this to fit the partition


@dataclass(frozen=True)
class Command:
    """Arguments of `hepsom`. One that names a key of `files` becomes the path of that file."""

    arguments: Sequence[str]
    files: Mapping[str, str]  # carried in the script, so that later edits cannot change a queued run


def driver_time(site: Site) -> TimeRequest:
    limit = site.slurm.driver_time
    return TimeRequest(limit or "24:00:00", limit or "0:30:00")


def worker_time(site: Site) -> TimeRequest:
    limit = site.slurm.worker_time
    return TimeRequest(limit or "4:00:00", limit or "0:30:00")


def driver_partition(site: Site) -> str | None:
    return (site.launch == "jobs" and site.slurm.driver_partition) or site.slurm.partition


def driver_script(site: Site, command: Command) -> str:
    time = driver_time(site)
    if site.launch == "srun":
        # One task more than there are workers keeps a core for the driver.
        resources = _resources(site, tasks=(site.workers or DEFAULT_SLURM_WORKERS) + 1, cores=1)
    else:
        resources = _resources(site, tasks=1, cores=1, memory_gb=max(site.memory_gb, DRIVER_MEMORY_GB))
    warning = min(REQUEUE_WARNING_SECONDS, slurm_seconds(time.least) // 4)
    directives = {
        "--job-name": "hepsom",
        "--output": "hepsom-%j.log",
        "--open-mode": "append",
        **_placement(site, driver_partition(site), time),
        **resources,
        "--signal": f"B:USR1@{warning}",
        "--requeue": "",
    }
    arguments = [
        f'"$files"/{word}' if word in command.files else shlex.quote(word) for word in command.arguments
    ]
    line = " ".join([shlex.quote(site.slurm.python or sys.executable), "-P", "-m", "hepsom", *arguments])
    return _render("driver", site, directives, command=line, files=command.files)


def worker_script(site: Site, workers: int, name: str, output: str, access_file: Path) -> str:
    directives = {
        "--job-name": name,
        "--output": _directive_value(output),
        **_placement(site, site.slurm.partition, worker_time(site)),
        "--nodes": "1",
        **_resources(site, tasks=1, cores=workers),
        "--no-requeue": "",  # the driver replaces it
    }
    command = f"{shlex.join(worker_command(workers, site.slurm.python))} < {shlex.quote(str(access_file))}"
    return _render("worker", site, directives, command=command)


def _placement(site: Site, partition: str | None, time: TimeRequest) -> dict[str, str | None]:
    return {
        "--account": site.slurm.account,
        "--partition": partition,
        "--qos": site.slurm.qos,
        "--time": time.wanted,
        "--time-min": time.least if time.least != time.wanted else None,
    }


def _resources(site: Site, tasks: int, cores: int, memory_gb: float | None = None) -> dict[str, str]:
    megabytes = math.ceil(1024 * (memory_gb or site.memory_gb))
    return {"--ntasks": str(tasks), "--cpus-per-task": str(cores), "--mem-per-cpu": f"{megabytes}M"}


def _directive_value(text: str) -> str:
    """sbatch splits a directive at spaces and ends it at #, except within quotes."""
    return '"' + text.replace('"', '\\"') + '"'


def _render(role: str, site: Site, directives: Mapping[str, str | None], **values: object) -> str:
    extra = site.slurm.extra_directives
    dropped = {*site.slurm.dropped_directives, *(line.replace("=", " ").split()[0] for line in extra)}
    if dropped & {"--mem", "--mem-per-gpu"}:  # sbatch refuses two kinds of memory request
        dropped.add("--mem-per-cpu")
    if "--time" in dropped:
        dropped.add("--time-min")
    lines = [
        f"{option}={value}" if value else option
        for option, value in directives.items()
        if value is not None and option not in dropped
    ]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("hepsom"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    template = templates.get_template(f"{role}.sbatch.j2")
    return template.render(directives=[*lines, *extra], slurm=site.slurm, **values)
