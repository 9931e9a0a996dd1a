"""The driver's memory and CPU time over a run of very many parts.

    python hpc/scaling/driver_memory.py 100000

The generation plan, the dask cluster, the manifest and the performance report are the real ones. Only the
workers' simulation is left out, since the driver sees nothing of it but the record that comes back.
"""

import dataclasses
import hashlib
import json
import resource
import sys
import tempfile
import time
from functools import partial

from hepsom.cluster.session import open_cluster
from hepsom.config.card import load_card
from hepsom.config.site import Site
from hepsom.produce.generate import GenerationPlan
from hepsom.produce.partition import Partition
from hepsom.store.folder import Folder
from hepsom.store.manifest import PartRecord, Tally
from hepsom.work import Task


def record_only(partition: Partition, number: int) -> tuple[PartRecord, int]:
    events = partition.size(number)
    tally = Tally(generated=events, sum_weights=events, sum_squared_weights=events, cross_section_fb=1.0)
    file = partition.file(number, events)
    return PartRecord(file=file, checksum=hashlib.sha256(file.encode()).hexdigest(), rows=1, tally=tally), 1


class PlanWithoutEvents(GenerationPlan):
    def __init__(self, folder: Folder, parts: int) -> None:
        card = load_card("paper")
        events = sum(map(Partition(card, "tw_sm", "selected").size, range(parts)))
        card = card.with_overrides([f"samples.tw_sm.events={events}"])
        self.partition = Partition(card, "tw_sm", "selected")
        super().__init__(folder, card, "tw_sm", "selected")

    def next_task(self) -> Task | None:
        task = super().next_task()
        return task and dataclasses.replace(task, call=partial(record_only, self.partition, task.number))


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main(parts: int, through_dask: bool) -> None:
    with tempfile.TemporaryDirectory() as root, open_cluster(Site(), Folder.at(root), workers=2) as cluster:
        folder = Folder.at(root)
        plan = PlanWithoutEvents(folder, parts)
        if through_dask:
            cluster.run([PlanWithoutEvents(folder, 1200)])  # fills dask's logs, which keep 1,000 entries
        before, start = peak_megabytes(), time.process_time()
        if through_dask:
            cluster.run([plan])
        else:
            while task := plan.next_task():
                plan.record(task, task.call())
            plan.finish()
        listed = len(folder.read_manifest("tw_sm", "selected").parts)
        growth, seconds = peak_megabytes() - before, time.process_time() - start
    measured = {"peak_mb": peak_megabytes(), "growth_mb": growth, "cpu_ms_a_part": 1000 * seconds / parts}
    print(json.dumps({"parts": listed} | {name: round(value, 1) for name, value in measured.items()}))


if __name__ == "__main__":
    main(int(sys.argv[1]), through_dask="--without-dask" not in sys.argv)
