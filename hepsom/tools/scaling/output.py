"""A study as Markdown tables, plots and JSON."""

import io
import math
from collections.abc import Iterator, Sequence

from hepsom.cluster.training_shares import useful_workers
from hepsom.store.files import write_atomically
from hepsom.store.outputs import Outputs
from hepsom.tools.scaling.results import PROJECTED_WORKERS, UNITS, Scaling, Stage, Study, projected_epoch

FILES = ("scaling.json", "scaling.md", "scaling.png")
STUDIES: dict[Study, str] = {"strong": "Strong scaling", "weak": "Weak scaling", "size": "Size"}


def as_text(scaling: Scaling) -> str:
    return "\n".join(_markdown(scaling)) + "\n"


def write_scaling(scaling: Scaling, outputs: Outputs) -> None:
    page = f"{as_text(scaling)}\n![Scaling plots](scaling.png)\n"
    contents = scaling.model_dump_json(indent=1).encode() + b"\n", page.encode(), _plots(scaling)
    for name, content in zip(FILES, contents, strict=True):
        write_atomically(outputs.staging.root / name, content)
    outputs.publish(FILES)


def _hardware(scaling: Scaling) -> str:
    hosts = max(launch.hosts for launch in scaling.launches)
    return f"Measured on {'one host' if hosts == 1 else f'up to {hosts} hosts'} ({scaling.processor})"


def _stages(scaling: Scaling) -> list[Stage]:
    return list(dict.fromkeys(point.timing.stage for point in scaling.points))


def _markdown(scaling: Scaling) -> Iterator[str]:
    yield f'# Scaling\n\n{_hardware(scaling)} with `launch = "{scaling.launch}"`, by\n\n    {scaling.command}'
    for stage in _stages(scaling):
        training, unit = stage == "training", UNITS[stage]
        yield (
            "\n## Training, on jittered copies of simulated jets\n"
            if training
            else f"\n## Generation of {scaling.sample}\n"
        )
        yield from _table(
            ["Study", "Workers", unit.capitalize(), "Seconds an epoch" if training else "Seconds"]
            + [f"{unit.capitalize()} a second", "Efficiency"]
            + ["Set-up, s"] * training,
            [
                [point.study, f"{timing.workers}", f"{timing.size:,}", f"{timing.seconds:.3g}"]
                + [f"{timing.size / timing.seconds:,.0f}", f"{point.efficiency:.0%}"]
                + [f"{timing.setup_seconds:.1f}"] * training
                for point in scaling.points
                if (timing := point.timing).stage == stage
            ],
        )
    yield "\n## Waiting and overhead\n\nThe times above leave out the queue, start-up and warm-up.\n"
    yield from _table(
        [
            "Workers",
            "Hosts",
            "Queue and start, s",
            "Warm-up, s",
            "Driver CPU a task, ms",
            "Empty round, ms",
            "Driver CPU a round, ms",
        ],
        [
            [
                f"{launch.workers}",
                f"{launch.hosts}",
                f"{launch.wait_seconds:.1f}",
                f"{launch.warm_up_seconds:.1f}",
            ]
            + [
                "" if seconds is None else f"{1000 * seconds:.1f}"
                for seconds in (
                    launch.driver_seconds_a_task,
                    launch.round_seconds,
                    launch.driver_seconds_a_round,
                )
            ]
            for launch in scaling.launches
        ],
    )
    yield f"\n## Projection to {PROJECTED_WORKERS:,} workers (not measured)\n"
    yield "From the driver's CPU time on the largest cluster above. Network and file system are left out.\n"
    yield from _projection(scaling)


def _projection(scaling: Scaling) -> Iterator[str]:
    largest = scaling.launches[-1]
    yield (
        f"- Generation: the driver keeps them busy if a part takes over "
        f"{PROJECTED_WORKERS * largest.driver_seconds_a_task:.1f} s."
    )
    training = [point.timing for point in scaling.points if point.timing.stage == "training"]
    if training and largest.driver_seconds_a_round:
        timing = max(training, key=lambda timing: (timing.size, -timing.workers))
        in_an_empty_round = min(largest.workers, useful_workers(n_values=0, n_bytes=0, room=1))
        serial, cost = timing.seconds * timing.workers, largest.driver_seconds_a_round / in_an_empty_round
        epoch, best = (
            projected_epoch(serial, cost, PROJECTED_WORKERS),
            max(round(math.sqrt(serial / cost)), 1),
        )
        yield (
            f"- Training on {timing.size:,} rows, if all took part: {epoch:.2g} s an epoch, an efficiency of "
            f"{serial / PROJECTED_WORKERS / epoch * 100:.2g}%. An epoch is shortest, at "
            f"{projected_epoch(serial, cost, best):.2g} s, on about {best} workers."
        )


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    for row in (headings, ["---"] * len(headings), *rows):
        yield f"| {' | '.join(row)} |"


def _plots(scaling: Scaling) -> bytes:
    from matplotlib.figure import Figure

    stages = _stages(scaling)
    studies = [study for study in STUDIES if scaling.series(stages[0], study)]
    figure = Figure(figsize=(max(3.8 * len(studies), 6), 3 * len(stages) + 0.4), layout="constrained")
    figure.suptitle(_hardware(scaling), fontsize="medium")
    for stage, row in zip(stages, figure.subplots(len(stages), len(studies), squeeze=False), strict=True):
        for study, axes in zip(studies, row, strict=True):
            points = scaling.series(stage, study)
            x = [point.timing.size if study == "size" else point.timing.workers for point in points]
            rates = [point.timing.size / point.timing.seconds for point in points]
            ideal = [rate / point.efficiency for rate, point in zip(rates, points, strict=True)]
            axes.plot(x, ideal, "--", color="grey", label="ideal")
            axes.plot(x, rates, "o-", label="measured")
            axes.set(title=f"{STUDIES[study]}: {stage}", ylabel=f"{UNITS[stage]} a second")
            axes.set(
                xlabel=UNITS[stage] if study == "size" else "workers", ylim=(0, 1.1 * max(*rates, *ideal))
            )
            if study == "size":
                axes.set_xscale("log")
                axes.minorticks_off()
            axes.set_xticks(x, [f"{value:,}" for value in x])
            axes.legend(loc="lower right", frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=90)
    return image.getvalue()
