"""Whole hard events in the Les Houches convention (hep-ph/0109068)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from hepsom.config.samples import Sample
from hepsom.generators.filters import LeptonFilter
from hepsom.generators.tops.constants import BOTTOM_QUARK, CKM, GLUON, TOP, TOP_MASS, W_MASS, W_PLUS
from hepsom.generators.tops.decays import REFLECT, WDecay, hadronic_decay, leptonic_decay
from hepsom.generators.tops.production import Collisions, Production
from hepsom.physics.kinematics import pt
from hepsom.random import random_stream

TRIALS_A_BLOCK = 20_000
LEPTON_IDS = {"e": 11, "mu": 13}
INCOMING, OUTGOING, DECAYED = -1, 1, 2
TOP_COLOUR, LINK_COLOUR, ANTITOP_COLOUR, W_COLOUR = 501, 502, 503, 504


@dataclass(frozen=True)
class HardEvents:
    event: np.ndarray  # (n,) numbered among all events drawn, those that the filter dropped included
    weight: np.ndarray  # (n,)
    codes: np.ndarray  # (n, particles, 6): id, status, two mothers (from 1), colour, anticolour
    momenta: np.ndarray  # (n, particles, 5): px, py, pz, E, mass
    scale: np.ndarray  # (n,)
    alpha_s: np.ndarray  # (n,)


def hard_events(
    production: Production, sample: Sample, seed: int, lepton_filter: LeptonFilter | None
) -> Iterator[HardEvents]:
    """An endless stream, in blocks."""
    drawn = 0
    for block in count():
        rng = random_stream(seed, "hard process", block)
        collisions = production.sample(rng, TRIALS_A_BLOCK)
        leptons = leptonic_decay(rng, production.process, collisions)
        size = len(collisions.top)
        chance = (
            lepton_filter.chance(pt(leptons.analyser), pt(leptons.partner))
            if lepton_filter
            else np.ones(size)
        )
        kept = np.flatnonzero(rng.random(size) < chance)
        collisions, leptons = collisions.take(kept), WDecay(leptons.analyser[kept], leptons.partner[kept])
        codes, momenta = _record(rng, production, sample, collisions, leptons)
        conjugate = rng.random(len(kept)) < 0.5
        codes[conjugate] = codes[conjugate][:, :, [0, 1, 2, 3, 5, 4]]
        codes[:, :, 0] *= np.where(conjugate[:, None] & (codes[:, :, 0] != GLUON), -1, 1)
        momenta[conjugate, :, :4] *= REFLECT
        # Pythia takes the first parton to be the one that moves towards +z.
        backward = momenta[:, 0, 2] < 0
        codes[backward, :2], momenta[backward, :2] = codes[backward, 1::-1], momenta[backward, 1::-1]
        yield HardEvents(drawn + kept, 1 / chance[kept], codes, momenta, collisions.scale, collisions.alpha_s)
        drawn += size


def _record(
    rng: np.random.Generator, production: Production, sample: Sample, collisions: Collisions, leptons: WDecay
) -> tuple[np.ndarray, np.ndarray]:
    size = len(collisions.top)
    codes: list[np.ndarray] = []
    momenta: list[np.ndarray] = []

    def add(
        pdg_id: int | np.ndarray,
        status: int,
        mothers: tuple[int, int],
        momentum: np.ndarray,
        mass: float = 0,
        colours: tuple[int | np.ndarray, int | np.ndarray] = (0, 0),
    ) -> tuple[int, int]:
        """Append a particle; returns the `mothers` of its daughters."""
        codes.append(
            np.column_stack([np.broadcast_to(code, size) for code in (pdg_id, status, *mothers, *colours)])
        )
        momenta.append(np.column_stack([momentum, np.full(size, mass)]))
        return len(codes), len(codes)

    is_pair = production.process == "ttbar"
    gluons = collisions.first_id == GLUON
    link = LINK_COLOUR * gluons
    second_id = np.where(gluons, GLUON, -collisions.first_id) if is_pair else BOTTOM_QUARK
    add(collisions.first_id, INCOMING, (0, 0), collisions.first, colours=(TOP_COLOUR, link))
    add(second_id, INCOMING, (0, 0), collisions.second, colours=(link, ANTITOP_COLOUR * is_pair))

    to_w = sample.top_decay in ("bqq", "bcs")  # Pythia does t -> cH, which is isotropic for equal couplings
    top = add(TOP, DECAYED if to_w else OUTGOING, (1, 2), collisions.top, TOP_MASS, (TOP_COLOUR, 0))
    recoil_mothers = (1, 2)
    w_minus = leptons.analyser + leptons.partner
    if is_pair:
        recoil_mothers = add(-TOP, DECAYED, (1, 2), collisions.recoil, TOP_MASS, (0, ANTITOP_COLOUR))
        add(-BOTTOM_QUARK, OUTGOING, recoil_mothers, collisions.recoil - w_minus, colours=(0, ANTITOP_COLOUR))
    w = add(-W_PLUS, DECAYED, recoil_mothers, w_minus, W_MASS)
    lepton_id = rng.choice([LEPTON_IDS[name] for name in sample.leptons], size)
    add(lepton_id, OUTGOING, w, leptons.analyser)
    add(-lepton_id - 1, OUTGOING, w, leptons.partner)

    if to_w:
        quarks = hadronic_decay(rng, production.process, collisions, leptons.analyser)
        pairs = list(CKM) if sample.top_decay == "bqq" else [(4, 3)]
        rates = np.array([CKM[pair] ** 2 for pair in pairs])
        up, down = rng.choice(pairs, size, p=rates / rates.sum()).T
        w_plus = quarks.analyser + quarks.partner
        add(BOTTOM_QUARK, OUTGOING, top, collisions.top - w_plus, colours=(TOP_COLOUR, 0))
        w = add(W_PLUS, DECAYED, top, w_plus, W_MASS)
        add(up, OUTGOING, w, quarks.partner, colours=(W_COLOUR, 0))
        add(-down, OUTGOING, w, quarks.analyser, colours=(0, W_COLOUR))
    return np.stack(codes, axis=1), np.stack(momenta, axis=1)
