"""Output folders filled with real jets from Delphes, or with feature tables, so that nothing is simulated."""

from pathlib import Path
from unittest import mock

import numpy as np
import vector

from hepsom import pipeline
from hepsom.analysis.map import load_map
from hepsom.analysis.rows import Reader
from hepsom.config.card import load_card
from hepsom.config.site import load_site
from hepsom.paper.report import findings_of
from hepsom.records import Jets
from hepsom.report import page
from hepsom.store.folder import Folder
from hepsom.store.manifest import Manifest, Tally
from hepsom.store.parts import write_part
from hepsom.store.results import read_results, read_scan
from hepsom.store.samples import physics_settings

SUBJETS = Path(__file__).parent.parent / "data" / "delphes_subjets.npz"
DROPPED = ("tw_wcs", "tw_hww", "tw_hzz", "tt_hbb")


def small_card(*overrides):
    """tw_sm, qcd, tt_sm and tw_hbb on a small map, with no likelihood unless it is asked for."""
    dropped = [f"samples.{name}.enabled=false" for name in DROPPED]
    return load_card(
        "paper",
        [
            "map = {shape=[14, 16], epochs=12, training_fraction=0.8}",
            "likelihood.enabled=false",
            *dropped,
            *overrides,
        ],
    )


def real_jets(name, copies=1):
    """Leading jets of tw_sm, tw_hbb or qcd. Each copy is a new event, and so gets new tags."""
    with np.load(SUBJETS) as file:
        stored = {key.split(": ")[1]: file[key] for key in file if key.startswith(f"{name}: ")}
    momentum, counts = stored["momentum"].astype(float), stored["n_subjets"].astype(np.int64)
    names = ("px", "py", "pz", "energy")
    total = vector.array(
        dict(zip(names, np.add.reduceat(momentum, np.cumsum(counts) - counts).T, strict=True))
    )
    columns = {
        "event": np.arange(len(counts)),
        "rank": np.zeros_like(counts),
        "weight": np.ones(len(counts)),
        "n_subjets": counts,
        "jet_pt": total.pt,
        "jet_eta": total.eta,
        "jet_mass": total.mass,
        "tau21": stored["tau21"].astype(float),
        "tau32": stored["tau32"].astype(float),
        "lepton_pt": 300.0 * stored["preselected"],
        "met": 300.0 * stored["preselected"],
    }
    subjets = dict(zip(names, momentum.T, strict=True)) | {"flavour": stored["flavour"].astype(np.int64)}
    jets = Jets.concatenate([Jets(columns, subjets)] * copies)
    return jets.with_columns(event=np.arange(len(jets)))


def table(**columns):
    rows = len(next(iter(columns.values())))
    return Jets({"event": np.arange(rows), "rank": np.zeros(rows, int), "weight": np.ones(rows)} | columns)


def manifest_of(sample, stream="selected"):
    return Manifest(sample=sample, stream=stream, physics={}, cross_section_fb=None, parts=[])


def store(
    folder,
    card,
    name,
    jets,
    stream="selected",
    *,
    generated=10_000,
    cross_section=400.0,
    parts=1,
    notes=(),
    **provenance,
):
    """Jets from `generated` events of weight 1, in `parts` parts of equal size."""
    records, size = [], generated // parts
    for index in range(parts):
        some = jets.take(jets.columns["event"] // size == index)
        tally = Tally(
            generated=size, sum_weights=size, sum_squared_weights=size, cross_section_fb=cross_section
        )
        file = Folder.part_file(name, stream, f"{index}-of-{parts}")
        records.append(
            write_part(folder.root, file, some.with_columns(event=some.columns["event"] % size), tally)
        )
    folder.write_manifest(
        Manifest(
            sample=name,
            stream=stream,
            physics=physics_settings(card, name),
            cross_section_fb=cross_section,
            parts=records,
            notes=list(notes),
            provenance=provenance | ({} if jets.subjets else {"kind": "table"}),
        )
    )


HERE = pipeline.Compute(load_site("local"))


def fit(folder, card):
    pipeline.train(lambda: card, folder, HERE)
    return load_map(folder, card)


def analyse(folder, card, unblind=False):
    pipeline.analyse(lambda: card, folder, HERE, unblind)
    return read_results(folder)


def scan(folder, card, data=None, injected=None):
    """With no report, whose drawing would take most of the time."""
    with mock.patch.object(pipeline, "_report"):
        pipeline.scan(lambda: card, folder, HERE, data, injected or {})
    return read_scan(folder)


def write_report(folder):
    pipeline.report(folder)
    return folder.report_file


def summarise(results):
    return page.summarise(findings_of(results))


def describe(jets, card, manifest, placement=None):
    """Every column, with tags drawn once."""
    return dict(Reader.of(card, manifest, placement).rows(jets))


def paper_cluster(n_b, n_c, n_light):
    """As the paper's text and tables imply."""
    if n_b == 0:
        return "C-2" if n_c else "C-1"
    if n_b == 1:
        return ("C-5" if n_light else "C-3") if n_c else "C-7"
    return "C-4" if n_c else "C-6"


def search_folder(path, card, parts=1):
    """A trained folder with the samples of `small_card`. The tW jets stand in for ttbar's."""
    folder = Folder.at(path)
    store(folder, card, "tw_sm", real_jets("tw_sm", 2), parts=parts)
    store(folder, card, "tw_sm", real_jets("tw_sm"), "preselected", parts=parts)
    store(folder, card, "qcd", real_jets("qcd", 3), cross_section=4e6, parts=parts)
    store(folder, card, "tt_sm", real_jets("tw_sm", 4), "preselected", cross_section=8000.0, parts=parts)
    store(folder, card, "tw_hbb", real_jets("tw_hbb", 4), "preselected", parts=parts)
    fit(folder, card)
    return folder


def normal_table(rows, seed, shift=0.0):
    x, y = np.random.default_rng(seed).normal(size=(2, rows))
    return table(x=x + shift, y=y)


def table_folder(path, *overrides, parts=1):
    """A trained folder and its card. It expects 30,000 `usual` events, and 300 `odd` ones at x + 1."""
    samples = {"usual": ("background", 40_000, 0, 10), "odd": ("signal", 6000, 1, 0.1)}
    (path / "card.toml").write_text(
        'features.names = ["x", "y"]\n'
        'map = { samples = ["usual"], shape = [12, 12], training_fraction = 0.2 }\n'
        "likelihood = { shape = [12, 12], luminosities = [] }\n"
        + "".join(
            f'samples.{name} = {{ process = "files", role = "{role}", input.files = ["{name}.csv"] }}\n'
            for name, (role, *_) in samples.items()
        )
    )
    folder, card = Folder.at(path / "run"), load_card(str(path / "card.toml"), overrides)
    for seed, (name, (_, rows, shift, sigma)) in enumerate(samples.items()):
        store(
            folder,
            card,
            name,
            normal_table(rows, seed, shift),
            generated=rows,
            cross_section=sigma,
            parts=parts,
        )
    fit(folder, card)
    return folder, card
