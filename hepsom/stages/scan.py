"""The model-agnostic search: data against the background's occupancy of the map, written to scan.json."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from threadpoolctl import threadpool_limits

from hepsom.config.base import unknown_name
from hepsom.config.card import Card
from hepsom.errors import ConfigError, StoreError
from hepsom.seeds import random_stream
from hepsom.som.engines import add_up
from hepsom.stages.anomaly import Mixture, anomaly_scores
from hepsom.stages.counting import Counter
from hepsom.stages.expectation import Expectation
from hepsom.stages.occupancy import Occupancy, expected_occupancy, observed_occupancy
from hepsom.stages.results import for_yields, inputs_key, stored_samples, write_record
from hepsom.stages.train import TrainedMap, load_map
from hepsom.stats.regions import find_cells, find_patches
from hepsom.stats.results import Estimate, rounded
from hepsom.stats.scan import Scanner
from hepsom.stats.scan_results import FeatureShift, Power, ScanResult
from hepsom.store.folder import Folder

log = logging.getLogger(__name__)

SIGNAL = "signal"  # stands for all signal samples together
POWER_TRIALS = 500
POWER_SIGMAS = (0, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 8)
MOST_INJECTED = 1e12


@dataclass(frozen=True)
class Request:
    data: str | None = None  # None: the card's data sample, or else pseudo-data
    injected: Mapping[str, float] = field(default_factory=dict)  # events, by sample or SIGNAL


def check_request(folder: Folder, card: Card, request: Request) -> str | None:
    """The name of the sample to scan, or None for pseudo-data. Reads no jets."""
    stored, roles = stored_samples(folder, card), {name: sample.role for name, sample in card.samples.items()}
    data = [request.data] if request.data else [name for name, role in roles.items() if role == "data"]
    if len(data) > 1:
        raise ConfigError(f"the card has several data samples ({', '.join(data)}); choose one with --data")
    if data and card.sample(data[0]).role == "background":
        raise ConfigError(f"--data {data[0]} is part of the background, and cannot be compared with itself")
    if "background" not in roles.values():
        raise ConfigError('a scan needs a background; give a sample role = "background"')
    known = [name for name, role in roles.items() if role in ("signal", "control")] + [SIGNAL] * (
        "signal" in roles.values()
    )
    for name, events in request.injected.items():
        if name not in known:
            raise ConfigError(f"--inject: {unknown_name('signal', name, known)}")
        if not 0 <= events <= MOST_INJECTED:
            raise ConfigError(
                f"--inject {name}: the events must be from 0 to {MOST_INJECTED:g}, not {events:g}"
            )
    for name, role in roles.items():
        if name not in stored and (role == "background" or name in data or name in request.injected):
            raise StoreError(
                f"{folder.root} lacks sample {name!r}; make it, or set samples.{name}.enabled=false"
            )
    return data[0] if data else None


def scan(folder: Folder, card: Card, request: Request) -> ScanResult:
    data = check_request(folder, card, request)
    stored, trained = stored_samples(folder, card), load_map(folder, card)
    counter = Counter(folder, card, trained)
    samples = {
        name: Expectation(folder, card, for_yields(streams), counter.yields(for_yields(streams), None, []))
        for name, streams in stored.items()
    }
    notes = [
        f"{name} is not in the background: none of its events passes the preselection."
        for name, sample in samples.items()
        if sample.yields.sample.role == "background" and not sample.yields.sums.preselected.events
    ]
    background = _mixture(samples, "background")
    signals = {SIGNAL: _mixture(samples, "signal")} | {
        name: [(sample, sample.events_per_weight or 1)]
        for name, sample in samples.items()
        if sample.yields.sums.preselected.weight > 0
        and (name in request.injected or (sample.yields.sample.role == "control" and name != data))
    }
    signals = {name: mixture for name, mixture in signals.items() if mixture}
    if empty := request.injected.keys() - signals.keys():
        raise StoreError(f"--inject: {', '.join(empty)} has no preselected event; generate more")

    log.info("filling the map")
    settings, nodes = card.scan, trained.som.weights_.reshape(-1, len(trained.feature_names))
    patches = find_patches(nodes, trained.som.neighbours(), settings.max_cells)

    def filled(mixture: Mixture) -> dict[str, Occupancy]:
        return {
            it.manifest.sample: expected_occupancy(it, trained, patches).scaled(factor)
            for it, factor in mixture
        }

    by_sample = filled(background)
    simulated = add_up(by_sample.values()).spectrum.total_effective_events if by_sample else 0
    if simulated < 4 * settings.min_effective_events:
        raise StoreError(
            f"the background has {simulated:.0f} effective preselected events that did not train the map, "
            f"and a scan needs {4 * settings.min_effective_events:g}; add events"
        )
    whole = add_up(by_sample.values())
    cells = find_cells(patches, whole.spectrum, settings.max_cells, settings.min_effective_events)
    spectra = {
        name: add_up(filled(mixture).values()).spectrum.merged(cells.of_patch)
        for name, mixture in signals.items()
    }
    shares = {
        name: spectrum.expected.clip(min=0) / spectrum.expected.clip(min=0).sum()
        for name, spectrum in spectra.items()
    }

    def scanner_for(total: float) -> Scanner:
        templates = {name: occupancy.spectrum.merged(cells.of_patch) for name, occupancy in by_sample.items()}
        return Scanner(
            templates, {name: samples[name].uncertainty for name in templates}, cells.regions, total
        )

    log.info(
        "scanning %s regions in %s pseudo-experiments",
        f"{cells.regions.shape[0]:,}",
        f"{settings.pseudo_experiments:,}",
    )
    random = random_stream(card.seed, "scan")
    with threadpool_limits(1):  # the last digits depend on the order of sums
        observed = observed_occupancy(samples[data], trained, patches) if data else None
        if observed:
            counts = observed.spectrum.merged(cells.of_patch).expected
        else:
            counts = scanner_for(whole.spectrum.expected.sum()).pseudo_data(1, random)[0]
        plain_events = counts.sum()
        for name, events in request.injected.items():
            counts = counts + random.poisson(events * shares[name])
        if not plain_events:
            raise StoreError(
                f"no event of {data or 'the pseudo-data'} passes the preselection; loosen it, or add events"
            )
        scanner = scanner_for(counts.sum())
        excess = scanner.scan(counts, settings.pseudo_experiments, random)
        size = plain_events / whole.spectrum.expected.sum() if data else 1
        normalised = all(sample.events_per_weight for sample, _ in background)
        power = {
            name: _power(scanner, shares[name], excess.largest, random).model_copy(
                update={"expected_events": spectra[name].expected.sum() * size}
                if normalised
                and all(it.yields.sample.role == "signal" and it.events_per_weight for it, _ in mixture)
                else {}
            )
            for name, mixture in signals.items()
        }

    in_region = cells.regions[[excess.region]].toarray()[0] > 0
    cell_of_node = cells.of_patch[patches.of_node]
    result = ScanResult(
        data=data,
        injected=dict(request.injected),
        events=counts.sum(),
        simulated_events=simulated,
        scale=scanner.scale,
        notes=notes,
        cells=len(counts),
        regions=cells.regions.shape[0],
        pseudo_experiments=settings.pseudo_experiments,
        nodes=np.flatnonzero(in_region[cell_of_node] & trained.som.alive_.ravel()).tolist(),
        observed=counts[in_region].sum(),
        expected=Estimate(value=excess.fitted[in_region].sum(), error=excess.error),
        z=excess.z,
        local_p=excess.local_p,
        global_p=excess.global_p,
        features=_feature_shifts(trained, whole, observed, in_region[cells.of_patch]),
        node_pulls=rounded(scanner.cell_pulls(counts, excess.fitted)[cell_of_node]),
        largest_z=rounded(np.percentile(excess.largest, range(101))),
        power=power,
        anomaly_scores=anomaly_scores(folder, card, trained, background, signals),
        provenance={"inputs_key": inputs_key(folder, card.to_table(), stored), "card": card.to_table()},
    )
    write_record(folder.scan_file, result)
    return result


def _mixture(samples: Mapping[str, Expectation], role: str) -> Mixture:
    """The samples of a role that have preselected events. A lone one needs no cross section."""
    chosen = [
        it
        for it in samples.values()
        if it.yields.sample.role == role and it.yields.sums.preselected.weight > 0
    ]
    lacking = [sample.manifest.sample for sample in chosen if sample.events_per_weight is None]
    if lacking and len(chosen) > 1:
        raise ConfigError(f"the {role} samples cannot be added up; set samples.{lacking[0]}.cross_section_fb")
    return [(sample, sample.events_per_weight or 1) for sample in chosen]


def _power(scanner: Scanner, shares: np.ndarray, largest: np.ndarray, random: np.random.Generator) -> Power:
    events = scanner.events_for_one_sigma(shares) * np.array(POWER_SIGMAS)
    found = np.array([scanner.power(count * shares, largest, POWER_TRIALS, random) for count in events])
    return Power(
        events=rounded(events),
        found=[Estimate(value=share, error=math.sqrt(share * (1 - share) / POWER_TRIALS)) for share in found],
        events_for_half=np.interp(0.5, np.maximum.accumulate(found), events) if found.max() >= 0.5 else None,
        expected_events=None,
    )


def _feature_shifts(
    trained: TrainedMap, background: Occupancy, data: Occupancy | None, in_region: np.ndarray
) -> list[FeatureShift]:
    (everywhere, squares), inside = background.means(np.ones_like(in_region)), background.means(in_region)[0]
    spread = np.sqrt((squares - everywhere**2).clip(min=0))
    pulls = np.divide(inside - everywhere, spread, out=np.zeros_like(spread), where=spread > 1e-6)
    seen = (
        trained.unscale(data.means(in_region)[0])
        if data and data.spectrum.expected[in_region].any()
        else None
    )
    return [
        FeatureShift(
            name=trained.feature_names[index],
            everywhere=trained.unscale(everywhere)[index],
            in_region=trained.unscale(inside)[index],
            of_data=None if seen is None else seen[index],
            pull=pulls[index],
        )
        for index in np.argsort(-np.abs(pulls), kind="stable")
    ]
