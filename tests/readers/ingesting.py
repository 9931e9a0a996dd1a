"""Ingesting with the tasks run in this process."""

from pathlib import Path

from hepsom.config.card import load_card
from hepsom.config.inputs import FileInput
from hepsom.config.samples import Sample
from hepsom.produce.ingest import ingest_plan
from hepsom.readers.kinds import survey_file
from hepsom.store.folder import Folder
from hepsom.store.jets import read_jets

DATA = Path(__file__).parent.parent / "data"
DELPHES = DATA / "delphes_tw_sm.root"
DELPHES_NO_TRUTH = DATA / "delphes_tw_tch_no_truth.root"
LHE = DATA / "tw_madspin.lhe.gz"
EVENT_FILES = DATA / "events"
# Every event gives a jet, so each weight can be seen.
LOOSE = (
    "generation.multiparton_interactions=false",
    "jets.min_pt=100",
    "jets.min_mass=0",
    "jets.max_mass=1000",
)


def card_for(files, *overrides, **settings):
    files = files if isinstance(files, list) else [files]
    sample = Sample(process="files", input=FileInput(files=tuple(map(str, files)), **settings))
    return load_card("paper", overrides, {"mine": sample})


def survey_of(path, *overrides, **settings):
    card = card_for(path, *overrides, **settings)
    return survey_file(str(path), card, card.sample("mine").input)


def run_plan(plan):
    """Three tasks at a time, of which the last to start ends first. Returns how many ran."""
    running, ran = [], 0
    while True:
        while len(running) < 3 and (task := plan.next_task()):
            running.append(task)
        if not running:
            plan.finish()
            return ran
        task = running.pop()
        plan.record(task, task.call())
        ran += 1


def ingest(out, files, *overrides, **settings):
    """The jets and the manifest of the sample `mine`."""
    folder, card = Folder.at(out), card_for(files, *overrides, **settings)
    run_plan(ingest_plan(folder, card, "mine"))
    folder.write_card(card)
    manifest = folder.read_manifest("mine", "selected")
    return read_jets(folder.root, manifest), manifest


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}
