"""The model-agnostic search: data against the background's occupancy of the map, written to scan.json."""

import logging
import math
from collections.abc import Iterator, Mapping

import numpy as np
from threadpoolctl import threadpool_limits

from hepsom.analysis.anomaly import Mixture, anomaly_scores
from hepsom.analysis.expectation import Expectation, expectations
from hepsom.analysis.map import TrainedMap, load_map
from hepsom.analysis.occupancy import Occupancy, expected_occupancy, observed_occupancy
from hepsom.analysis.scan_request import MOST_EVENTS, SIGNAL, Request, check_request
from hepsom.config.card import Card
from hepsom.config.searches import CALIBRATED_EVENTS
from hepsom.errors import ConfigError, StoreError
from hepsom.random import random_stream
from hepsom.results.estimates import Estimate, rounded
from hepsom.results.scan import FeatureShift, Power, ScanResult
from hepsom.som.engines import add_up
from hepsom.stats.cells import Patches, find_cells, find_patches
from hepsom.stats.histogram import Spectrum
from hepsom.stats.scan import Excess, Scanner
from hepsom.store.folder import Folder
from hepsom.store.results import inputs_key, stored_samples, write_record

log = logging.getLogger(__name__)

POWER_TRIALS = 500
POWER_SIGMAS = (0, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 8)
LEAST_CELLS = 2
SMALL_SIMULATION = 10_000  # effective events; see the calibration in docs/reach.md


def scan(folder: Folder, card: Card, request: Request) -> ScanResult:
    with threadpool_limits(1):  # the last digits depend on the order of sums
        result = _scanned(folder, card, request)
    write_record(folder.scan_file, result)
    return result


def _scanned(folder: Folder, card: Card, request: Request) -> ScanResult:
    data = check_request(folder, card, request)
    trained, settings = load_map(folder, card), card.scan
    samples = expectations(folder, card, trained)
    background, signals = _mixture(samples, "background"), _signals(samples, request, data)

    log.info("filling the map")
    patches = find_patches(trained.som.weights_, trained.som.neighbours(), settings.max_cells)
    model = _Background(card, trained, patches, background)
    if not data and model.events > MOST_EVENTS:
        raise ConfigError(f"the background expects {model.events:.3g} events; check analysis.luminosity")
    observed = observed_occupancy(samples[data], trained, patches) if data else None
    expected = {
        name: model.in_cells(add_up(model.filled(mixture).values())).expected
        for name, mixture in signals.items()
    }
    shares = {name: events.clip(min=0) / events.clip(min=0).sum() for name, events in expected.items()}

    regions, random = model.cells.regions, random_stream(card.seed, "scan")
    log.info(
        "scanning %s regions in %s pseudo-experiments",
        f"{regions.shape[0]:,}",
        f"{settings.pseudo_experiments:,}",
    )
    counts = (
        model.in_cells(observed).expected if observed else model.scanner(model.events).pseudo_data(random)
    )
    if not counts.sum():
        raise StoreError(
            f"no event of {data or 'the pseudo-data'} passes the preselection; loosen it, or add events"
        )
    size = counts.sum() / model.events if data else 1
    counts = counts + sum(random.poisson(events * shares[name]) for name, events in request.injected.items())
    scanner = model.scanner(counts.sum())
    excess = scanner.scan(counts, settings.pseudo_experiments, random)
    power = {}
    for name, mixture in signals.items():
        known = all(
            it.events_per_weight and it.yields.sample.role != "control" for it, _ in background + mixture
        )
        power[name] = _power(
            scanner, shares[name], excess, expected[name].sum() * size if known else None, random
        )

    in_region = regions[[excess.region]].toarray()[0] > 0
    cell_of_node = model.cells.of_patch[patches.of_node]
    return ScanResult(
        data=data,
        injected=dict(request.injected),
        events=counts.sum(),
        simulated_events=model.whole.spectrum.total_effective_events,
        scale=scanner.scale,
        notes=list(_notes(card, samples, model, counts.sum())),
        cells=len(counts),
        regions=regions.shape[0],
        pseudo_experiments=settings.pseudo_experiments,
        nodes=np.flatnonzero(in_region[cell_of_node] & trained.som.alive_.ravel()).tolist(),
        observed=counts[in_region].sum(),
        expected=Estimate(value=excess.fitted[in_region].sum(), error=excess.error),
        z=excess.z,
        local_p=excess.local_p,
        global_p=excess.global_p,
        features=_feature_shifts(trained, model.whole, observed, in_region[model.cells.of_patch]),
        node_pulls=rounded(scanner.cell_pulls(counts, excess.fitted)[cell_of_node]),
        largest_z=rounded(np.percentile(excess.largest, range(101))),
        power=power,
        anomaly_scores=anomaly_scores(folder, card, trained, background, signals),
        provenance={
            "inputs_key": inputs_key(folder, card.to_table(), stored_samples(folder, card)),
            "card": card.to_table(),
        },
    )


class _Background:
    """The background on the map, and the cells that it can support."""

    def __init__(self, card: Card, trained: TrainedMap, patches: Patches, mixture: Mixture) -> None:
        self._trained, self._patches = trained, patches
        self._uncertainties = {sample.manifest.sample: sample.uncertainty for sample, _ in mixture}
        self.by_sample = self.filled(mixture)
        least = card.scan.min_effective_events
        simulated = add_up(self.by_sample.values()).spectrum.total_effective_events if mixture else 0
        if simulated < LEAST_CELLS * least:
            raise StoreError(
                f"the background has {simulated:.0f} effective preselected events that did not train the "
                f"map, and a scan needs {LEAST_CELLS * least:g}; add events"
            )
        self.whole = add_up(self.by_sample.values())
        self.events = self.whole.spectrum.expected.sum()
        self.cells = find_cells(patches, self.whole.spectrum, card.scan.max_cells, least)

    def filled(self, mixture: Mixture) -> dict[str, Occupancy]:
        return {
            sample.manifest.sample: expected_occupancy(sample, self._trained, self._patches).scaled(factor)
            for sample, factor in mixture
        }

    def in_cells(self, occupancy: Occupancy) -> Spectrum:
        return occupancy.spectrum.merged(self.cells.of_patch)

    def scanner(self, events: float) -> Scanner:
        spectra = {name: self.in_cells(occupancy) for name, occupancy in self.by_sample.items()}
        return Scanner(spectra, self._uncertainties, self.cells.regions, events)


def _notes(
    card: Card, samples: Mapping[str, Expectation], model: _Background, events: float
) -> Iterator[str]:
    for name, sample in samples.items():
        if sample.yields.sample.role == "background" and name not in model.by_sample:
            yield f"{name} is not in the background: none of its events passes the preselection."
    if card.scan.min_effective_events < CALIBRATED_EVENTS:
        yield f"With scan.min_effective_events below {CALIBRATED_EVENTS}, the p-values may be too low."
    if model.whole.spectrum.total_effective_events < min(events, SMALL_SIMULATION):
        yield "With so small a simulation, and more data than that, p-values may be too low by a third."


def _signals(samples: Mapping[str, Expectation], request: Request, data: str | None) -> dict[str, Mixture]:
    """All signal samples together, each control sample, and any other that is injected."""
    signals = {SIGNAL: together} if (together := _mixture(samples, "signal")) else {}
    for name, sample in samples.items():
        wanted = name in request.injected or (sample.yields.sample.role == "control" and name != data)
        if wanted and sample.yields.sums.preselected.weight > 0:
            signals[name] = [(sample, sample.events_per_weight or 1)]
    if empty := request.injected.keys() - signals.keys():
        raise StoreError(f"--inject: {', '.join(empty)} has no preselected event; generate more")
    return signals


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


def _power(
    scanner: Scanner, shares: np.ndarray, excess: Excess, expected: float | None, random: np.random.Generator
) -> Power:
    events = scanner.events_for_one_sigma(shares) * np.array(POWER_SIGMAS)
    found = np.array(
        [scanner.power(count * shares, excess.largest, POWER_TRIALS, random) for count in events]
    )
    return Power(
        events=rounded(events),
        found=[Estimate(value=share, error=math.sqrt(share * (1 - share) / POWER_TRIALS)) for share in found],
        events_for_half=np.interp(0.5, np.maximum.accumulate(found), events) if found.max() >= 0.5 else None,
        expected_events=expected,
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
