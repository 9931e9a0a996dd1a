"""The site profile: where and how the work runs. Nothing in it changes a result."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from hepsom.config.base import Positive, Section, unknown_name
from hepsom.config.loading import read_toml, user_path, validate
from hepsom.errors import ConfigError

SITES = Path(__file__).parent.parent / "sites"
MAX_WORKERS = 10_000
DEFAULT_SLURM_WORKERS = 16
SLURM_TIME = re.compile(r"(?:(\d{1,4})-)?(\d{1,7})(?::(\d{1,2}))?(?::(\d{1,2}))?", re.ASCII)


def slurm_seconds(text: str) -> int:
    """A time in any of sbatch's forms: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    match = SLURM_TIME.fullmatch(text)
    if not match:
        raise ValueError(f'{text!r} is not a SLURM time; write it as "4:00:00" or "2-00:00:00"')
    days, first, second, third = (int(field or 0) for field in match.groups())
    if match[1] is None and match[4] is None:
        return 60 * first + second
    return 86400 * days + 3600 * first + 60 * second + third


def _time_limit(text: str) -> str:
    if slurm_seconds(text) < 60:
        raise ValueError(f'{text!r} is under a minute; two hours are "2:00:00"')
    return text


def _matching(pattern: str, remedy: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} {remedy}")
        return text

    return AfterValidator(check)


TimeLimit = Annotated[str, AfterValidator(_time_limit)]
Workers = Annotated[int, Field(ge=1, le=MAX_WORKERS)]
Word = Annotated[str, _matching(r"\w[\w.,:@/+-]*", "must be one word of letters, digits and . , : @ / + - _")]
Line = Annotated[str, _matching(r"[^\0\r\n]+", "must be one line of text")]
Directive = Annotated[str, _matching(r"-[^\0\r\n]+", 'must be one sbatch option, such as "--constraint=ib"')]
OptionName = Annotated[str, _matching(r"--[a-z-]+", 'must be a long option\'s name, such as "--mem-per-cpu"')]


class Slurm(Section):
    account: Word | None = None
    """Account to charge."""
    partition: Word | None = None
    """Partition; the cluster's default if unset."""
    qos: Word | None = None
    """Quality of service."""
    driver_partition: Word | None = None
    """Another partition for the driver job, such as a shared or long one."""
    driver_time: TimeLimit | None = None
    """Time limit of the driver job. If unset, 30 minutes to 24 hours, as the partition allows."""
    worker_time: TimeLimit | None = None
    """Time limit of a worker job. If unset, 30 minutes to 4 hours, as the partition allows."""
    workers_per_job: Workers = 4
    """Workers, and so cores, in each worker job. It must fit on one node."""
    requeues: Annotated[int, Field(ge=0, le=1000)] = 20
    """How often a driver that runs out of time may go back into the queue."""
    queue_hours: Positive = 48
    """How long to wait with no worker at all before giving up."""
    interface: Word | None = None
    """Network interface between nodes, such as "ib0". If unset, the one that the node's name points to."""
    modules: tuple[Word, ...] = ()
    """Environment modules that every job loads."""
    setup: tuple[Line, ...] = ()
    """Shell lines that every job runs next, such as "source ~/hepsom/bin/activate"."""
    python: Line | None = None
    """The Python that jobs run. If unset, the one that runs this command."""
    extra_directives: tuple[Directive, ...] = ()
    """More sbatch options for every job, such as "--constraint=ib"."""
    dropped_directives: tuple[OptionName, ...] = ()
    """Options to leave out because the site refuses them, such as "--mem-per-cpu"."""


class Site(Section):
    launch: Literal["local", "jobs", "srun"] = "local"
    """Workers run on this machine (`local`), as SLURM jobs (`jobs`), or in one allocation (`srun`)."""
    workers: Workers | None = None
    """Workers, of one core each. If unset, the cores at hand, or 16 on SLURM."""
    memory_gb: Annotated[float, Field(ge=0.25, le=1024)] = 2
    """Memory for each worker."""
    scratch: Line | None = None
    """Node-local folder for temporary files. Variables are expanded on the node. If unset, $TMPDIR."""
    attempts: Annotated[int, Field(ge=1, le=100)] = 3
    """How often a task that crashes or hangs is tried."""
    task_minutes: Annotated[float, Field(gt=0, le=20_000)] = 240
    """A task that runs for longer counts as hung."""
    slurm: Slurm = Slurm()

    @model_validator(mode="after")
    def _slurm_settings_need_slurm(self) -> Self:
        if "launch" not in self.model_fields_set and self.slurm.model_fields_set:
            raise ValueError('a [slurm] table needs launch = "jobs" or launch = "srun" above it')
        return self

    @property
    def memory_bytes(self) -> int:
        return int(self.memory_gb * 2**30)

    def with_workers(self, workers: int | None) -> "Site":
        """This site after `--workers`."""
        if workers is None:
            return self
        return validate(Site, self.model_dump(exclude_unset=True) | {"workers": workers}, "--workers")


def site_names() -> list[str]:
    return sorted(path.stem for path in SITES.glob("*.toml"))


def load_site(profile: str | os.PathLike[str]) -> Site:
    """A built-in profile or a TOML file."""
    source = os.fspath(profile)
    path = SITES / f"{source}.toml" if source in site_names() else user_path(source)
    if not path.exists():
        raise ConfigError(f"no file {path}, and " + unknown_name("site", source, site_names()))
    return validate(Site, read_toml(path), source)
