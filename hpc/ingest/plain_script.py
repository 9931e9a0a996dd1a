"""The peer: what a physicist would write with uproot, awkward and fastjet's array interface.

    python hpc/ingest/plain_script.py OUT.npz FILE...

It makes the paper's trimmed jets from Delphes' energy flow, with taus, subjet flavours, leptons and MET.
"""

import sys

import awkward as ak
import fastjet
import numpy as np
import uproot
import vector

vector.register_awkward()

BRANCHES = [
    *(f"EFlowTrack.{leaf}" for leaf in ("PT", "Eta", "Phi", "Mass")),
    *(f"{kind}.{leaf}" for kind in ("EFlowPhoton", "EFlowNeutralHadron") for leaf in ("ET", "Eta", "Phi")),
    *(f"Particle.{leaf}" for leaf in ("PID", "M1", "PT", "Eta", "Phi")),
    *("Electron.PT", "Muon.PT", "MissingET.MET", "Event.Weight"),
]


def momenta(events, kind, pt):
    pt, eta, phi = (ak.values_astype(events[f"{kind}.{leaf}"], np.float64) for leaf in (pt, "Eta", "Phi"))
    mass = events[f"{kind}.Mass"] if kind == "EFlowTrack" else ak.zeros_like(pt)
    p = ak.zip({"pt": pt, "eta": eta, "phi": phi, "mass": mass}, with_name="Momentum4D")
    return ak.zip({"px": p.px, "py": p.py, "pz": p.pz, "E": p.E}, with_name="Momentum4D")


def hadrons(events):
    """b hadrons, and c hadrons whose mother is no b hadron."""
    number = abs(events["Particle.PID"])
    quark = np.maximum(number // 1000 % 10, number // 100 % 10) * (number // 10 % 10 > 0)
    from_b = quark[np.maximum(events["Particle.M1"], 0)] == 5
    wanted = ((quark == 5) | ((quark == 4) & ~from_b)) & (events["Particle.PT"] > 5)
    fields = {leaf.lower(): events[f"Particle.{leaf}"][wanted] for leaf in ("PT", "Eta", "Phi")}
    return ak.zip(fields | {"quark": quark[wanted]}, with_name="Momentum3D")


def analyse(events, first):
    kinds = ("EFlowTrack", "PT"), ("EFlowPhoton", "ET"), ("EFlowNeutralHadron", "ET")
    flow = ak.concatenate([momenta(events, *kind) for kind in kinds], axis=1)
    large = fastjet.ClusterSequence(flow, fastjet.JetDefinition(fastjet.antikt_algorithm, 1.0))
    jets = large.inclusive_jets(400)
    event = np.repeat(np.arange(len(jets)), ak.num(jets))
    kt = fastjet.JetDefinition(fastjet.kt_algorithm, 0.3)
    small = fastjet.ClusterSequence(ak.flatten(large.constituents(400)), kt)
    subjets = small.inclusive_jets()
    kept = subjets.pt >= 0.03 * ak.flatten(jets).pt
    subjets = subjets[kept]
    trimmed = ak.zip({c: ak.sum(subjets[c], axis=1) for c in ("px", "py", "pz", "E")}, with_name="Momentum4D")
    selected = (trimmed.pt > 400) & (trimmed.mass >= 140) & (trimmed.mass <= 200)
    event, trimmed, subjets = event[selected.to_numpy()], trimmed[selected], subjets[selected]

    constituents = ak.flatten(small.constituents()[kept][selected], axis=2)
    tau = fastjet.ClusterSequence(constituents, kt).njettiness(njets=[1, 2, 3], beta=1, R0=1.0).to_numpy()
    subjet, hadron = ak.unzip(ak.cartesian([subjets, hadrons(events)[event]], nested=True))
    flavour = ak.fill_none(ak.max(hadron.quark[subjet.deltaR(hadron) < 0.3], axis=2), 0)
    lepton_pt = ak.max(ak.concatenate([events["Electron.PT"], events["Muon.PT"]], axis=1), axis=1)
    return {
        "event": first + event,
        "weight": events["Event.Weight"][event, 0],
        "jet_pt": trimmed.pt,
        "jet_mass": trimmed.mass,
        "n_subjets": ak.num(subjets),
        "tau21": tau[:, 1] / tau[:, 0],
        "tau32": tau[:, 2] / tau[:, 1],
        "true_b": ak.sum(flavour == 5, axis=1),
        "lepton_pt": ak.fill_none(lepton_pt, 0)[event],
        "met": events["MissingET.MET"][event, 0],
    }


def main(output, *files):
    tables, first = [], 0
    for events in uproot.iterate(dict.fromkeys(files, "Delphes"), BRANCHES, step_size=2000):
        tables.append(analyse(events, first))
        first += len(events)
    np.savez(output, **{name: np.concatenate([np.asarray(t[name]) for t in tables]) for name in tables[0]})


if __name__ == "__main__":
    main(*sys.argv[1:])
