"""Compare the jets of two output folders: two detectors, or filters on and off.

python -m hpc.generation.compare DIR1 LABEL1 DIR2 LABEL2 PICTURE.png [--preselected]
"""

import argparse
from pathlib import Path

import numpy as np

from hepsom.analysis.rows import Reader
from hepsom.physics.selection import passes_lepton_cut
from hepsom.records import BOTTOM, CHARM
from hepsom.store.folder import Folder
from hepsom.store.jets import read_jets
from hepsom.store.samples import stored_streams
from hpc.generation.overlays import Weighted, draw_overlays, markdown_table


def load(path: Path, preselected: bool) -> dict[str, tuple[dict, dict]]:
    """By sample: efficiencies with their errors, and distributions."""
    folder = Folder.at(path)
    card, loaded = folder.read_card(), {}
    for name in card.samples:
        streams = stored_streams(folder, card, name)
        manifest = (streams.get("preselected") if preselected else None) or streams.get("selected")
        if manifest is None:
            continue
        jets = read_jets(folder.root, manifest)
        columns = dict(Reader.of(card, manifest).rows(jets))
        jet_of_subjet = np.repeat(np.arange(len(jets)), columns["n_subjets"])
        for key, flavour in (("true b subjets", BOTTOM), ("true c subjets", CHARM)):
            columns[key] = np.bincount(jet_of_subjet, jets.subjets["flavour"] == flavour, len(jets))
        rows = columns["preselected"] if preselected else np.ones(len(jets), bool)
        if not rows.any():
            continue
        weight = columns["weight"] * rows
        # An event counts once, however many jets it has. Its weight has mean p and variance <w^2> - p^2.
        leading, total = weight[columns["rank"] == 0], manifest.sum_weights
        efficiency = leading.sum() / total
        numbers = {
            "jets": (rows.sum(), 0),
            "cross section [fb]": (manifest.cross_section_fb, 0),
            "efficiency": (efficiency, np.sqrt((leading @ leading / total - efficiency**2) / total)),
        }
        if not preselected:
            lepton, met = passes_lepton_cut(jets, card.preselection), columns["met"] >= card.preselection.met
            for key, passes in (("lepton cut", lepton), ("MET cut", met), ("both cuts", lepton & met)):
                share = weight @ passes / weight.sum()
                numbers[key] = share, np.linalg.norm(weight * (passes - share)) / weight.sum()
        variables = ["jet_pt", "jet_mass", "n_subjets", "met", "lepton_pt", *card.features.names, "m_bb"]
        variables += ["true b subjets", "true c subjets"]
        loaded[name] = (
            numbers,
            {key: Weighted(np.nan_to_num(columns[key][rows]), weight[rows]) for key in variables},
        )
    return loaded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for argument, kind in (("first", Path), ("first_label", str), ("second", Path), ("second_label", str)):
        parser.add_argument(argument, type=kind)
    parser.add_argument("picture", type=Path)
    parser.add_argument(
        "--preselected", action="store_true", help="only jets that pass the lepton and MET cuts"
    )
    arguments = parser.parse_args()
    first, second = (load(path, arguments.preselected) for path in (arguments.first, arguments.second))
    labels = arguments.first_label, arguments.second_label

    print(f"| Sample | | {labels[0]} | {labels[1]} | Ratio |\n|---|---|---|---|---|")
    pairs = {}
    for name in filter(second.__contains__, first):
        (numbers, distributions), (other_numbers, others) = first[name], second[name]
        pairs[name] = {key: (distributions[key], others[key]) for key in distributions}
        for key, (one, error) in numbers.items():
            two, other_error = other_numbers[key]
            ratio = (
                f"{one / two:.3f} ± {one / two * np.hypot(error / one, other_error / two):.3f}"
                if error and other_error
                else ""
            )
            print(f"| {name} | {key} | {one:.5g} | {two:.5g} | {ratio} |")
    print("\n" + markdown_table(pairs))
    draw_overlays(pairs, labels, arguments.picture)


if __name__ == "__main__":
    main()
