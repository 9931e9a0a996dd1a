"""Compare the built-in tW and ttbar samplers with MadGraph and MadSpin, before any shower.

python -m hpc.generation.partons [EVENTS]
"""

import gzip
import sys
from pathlib import Path

import numpy as np

from hepsom.config.card import load_card
from hepsom.generators.madgraph import madgraph_events
from hepsom.generators.processes import _production
from hepsom.generators.tops.events import hard_events
from hepsom.physics import kinematics
from hpc.generation.overlays import Weighted, draw_overlays, markdown_table

ROOT = Path(__file__).parents[2]
FIXTURE_EVENTS = 5000


def observables(pdg_id: np.ndarray, status: np.ndarray, momenta: np.ndarray) -> dict[str, np.ndarray]:
    """From (events, particles) records of a hadronic top and a leptonic W."""

    def pick(mask: np.ndarray) -> np.ndarray:
        return momenta[np.arange(len(momenta)), mask.argmax(axis=1)]

    is_lepton = np.isin(abs(pdg_id), (11, 13))
    # Ids as if the lepton were negative, so that the hadronic quark is always a top.
    ids = pdg_id * np.sign((pdg_id * is_lepton).sum(axis=1, keepdims=True)) * (status > 0)
    lepton, neutrino, top = pick(is_lepton), pick(np.isin(ids, (-12, -14))), pick(ids == 6)
    bottom = pick(ids == 5)
    down = top - bottom - pick(np.isin(ids, (2, 4)))
    found = {
        "top pT": kinematics.pt(top),
        "top abs(eta)": abs(kinematics.eta(top)),
        "lepton pT": kinematics.pt(lepton),
        "lepton abs(eta)": abs(kinematics.eta(lepton)),
        "neutrino pT": kinematics.pt(neutrino),
        "b pT": kinematics.pt(bottom),
        "down-type quark pT": kinematics.pt(down),
    }
    # The opening angle of the two spin analysers, each in its parent's rest frame, shows their correlation.
    recoil = pick(ids == -6) if (ids == -6).any() else lepton + neutrino
    to_rest = np.array([-1, -1, -1, 1])
    centre = (top + recoil) * to_rest
    one, two = (
        kinematics.boost_from_rest(
            kinematics.boost_from_rest(analyser, centre), kinematics.boost_from_rest(parent, centre) * to_rest
        )
        for analyser, parent in ((down, top), (lepton, recoil))
    )
    return found | {"cos(analysers)": 1 - kinematics.dot(one, two) / (one[:, 3] * two[:, 3])}


def from_madspin(name: str, events: int) -> dict[str, np.ndarray]:
    process = load_card(str(ROOT / "configs" / "paper_chain.toml")).sample(name).madgraph
    with madgraph_events(process, 13000, events, seed=1) as path:
        blocks = gzip.decompress(path.read_bytes()).decode().split("<event>")[1:]
    rows = [[words for line in block.splitlines() if len(words := line.split()) == 13] for block in blocks]
    table = np.array(rows, dtype=float)
    return observables(table[..., 0], table[..., 1], table[..., 6:10])


def from_sampler(name: str, events: int) -> dict[str, np.ndarray]:
    sample = load_card("paper").sample(name)
    stream = hard_events(_production((), sample.process, 13000, sample.min_pt), sample, 2, None)
    blocks = [next(stream)]
    while blocks[-1].event[-1] < events:
        blocks.append(next(stream))
    codes, momenta = (np.concatenate([getattr(b, key) for b in blocks]) for key in ("codes", "momenta"))
    return observables(codes[..., 0], codes[..., 1], momenta[..., :4])


def main(events: int) -> None:
    pairs, fixture = {}, {}
    for name in ("tw_sm", "tt_sm"):
        ours, theirs = from_sampler(name, 10 * events), from_madspin(name, events)
        pairs[name] = {key: (Weighted.unit(ours[key]), Weighted.unit(theirs[key])) for key in ours}
        fixture |= {
            f"{name}: {key}": values[:FIXTURE_EVENTS].astype(np.float16) for key, values in theirs.items()
        }
        for label, found in (("hepsom", ours), ("MadSpin", theirs)):
            lepton, neutrino = found["lepton pT"] > 250, found["neutrino pT"] > 200
            shares = ", ".join(
                f"{cut.mean():.4f}({cut.std() / len(cut) ** 0.5:.4f})"
                for cut in (lepton, neutrino, lepton & neutrino)
            )
            print(f"{name}, {label}: lepton cut, neutrino cut, both: {shares}")
    print(markdown_table(pairs))
    draw_overlays(pairs, ("hepsom", "MadGraph + MadSpin"), ROOT / "docs" / "images" / "partons.png")
    np.savez_compressed(ROOT / "tests" / "data" / "madspin_partons.npz", **fixture)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)
