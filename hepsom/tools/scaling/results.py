"""What a scaling study measured, and what follows from it."""

from typing import Literal

from pydantic import BaseModel

Stage = Literal["generation", "training"]
Study = Literal["strong", "weak", "size"]
UNITS: dict[Stage, str] = {"generation": "events", "training": "rows"}
PROJECTED_WORKERS = 1000


class Timing(BaseModel):
    stage: Stage
    workers: int
    size: int
    seconds: float
    """Wall time with all workers present and warm. For training, of one epoch."""
    setup_seconds: float = 0
    """Training only: what a fit takes beyond its epochs, to survey and load the rows."""


class Launch(BaseModel):
    """One cluster of the study."""

    workers: int
    hosts: int
    wait_seconds: float
    """In the queue and starting up, until every worker had joined."""
    warm_up_seconds: float
    driver_seconds_a_task: float
    """The driver's and scheduler's CPU time."""
    round_seconds: float | None = None
    """Wall time of a training round over next to no rows."""
    driver_seconds_a_round: float | None = None


class Point(BaseModel):
    study: Study
    timing: Timing
    efficiency: float
    """Rate a worker, over that of the study's first point (for `size`, its best)."""


class Scaling(BaseModel):
    format: Literal[1] = 1
    command: str
    processor: str
    launch: str
    sample: str
    launches: list[Launch]
    points: list[Point]

    def series(self, stage: Stage, study: Study) -> list[Point]:
        return [point for point in self.points if point.timing.stage == stage and point.study == study]


def worker_counts(most: int) -> list[int]:
    """1, 2, 4 and so on, and `most`."""
    return sorted({2**power for power in range(most.bit_length())} | {most})


def planned(study: Study, size: int, most: int) -> list[tuple[int, int]]:
    """The (workers, size) of a study's points. All three studies meet at `size` on `most` workers."""
    if study == "size":
        return [(most, max(size // divisor, 1)) for divisor in (16, 4, 1)]
    return [(n, size if study == "strong" else max(size * n // most, 1)) for n in worker_counts(most)]


def points_of(study: Study, timings: list[Timing]) -> list[Point]:
    rates = [timing.size / timing.seconds / timing.workers for timing in timings]
    reference = max(rates) if study == "size" else rates[0]
    return [
        Point(study=study, timing=timing, efficiency=rate / reference)
        for timing, rate in zip(timings, rates, strict=True)
    ]


def projected_epoch(epoch_seconds: float, driver_seconds_a_worker: float, workers: int) -> float:
    """Rows are shared out, but the driver deals with the workers one by one."""
    return epoch_seconds / workers + driver_seconds_a_worker * workers
