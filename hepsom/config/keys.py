"""Settings as they enter the keys of stored parts and maps, so that a new setting leaves old keys alone."""

from collections.abc import Collection
from typing import Any

from pydantic import BaseModel

# Always in a key, by section. Never add to these: any other setting enters only where it has an effect.
FORMAT_1_SETTINGS = {
    "Sample": "process min_pt top_decay leptons pythia madgraph input",
    "MadGraphProcess": "process_card gridpack model param_card settings decays checksums",
    "FileInput": "files combine skip_bad_files tree weight b_score c_score ingested",
    "Generation": "energy multiparton_interactions pythia",
    "JetSelection": "radius subjet_radius trim_fraction min_pt min_mass max_mass max_eta remove_leptons "
    "hadron_min_pt",
    "Preselection": "lepton_pt met",
    "Detector": "delphes field radius half_length hadron_tracks electron_tracks muon_tracks ecal hcal "
    "strange_ecal_fraction electrons muons isolation_radius isolation_min_pt",
    "DelphesProgram": "card checksums",
    "Tracking": "efficiency resolution fade_above fade_rate",
    "Calorimeter": "rings resolution min_energy min_significance",
    "LeptonId": "efficiency max_isolation",
    "Tagger": "b_as_b c_as_b light_as_b c_as_c b_as_c light_as_c",
    "Rate": "constant slope height rise fall",
    "Features": "names w_mass w_width top_mass top_width",
    "Map": "samples training_fraction shape epochs batch_size sigma learning_rate schedule init topology "
    "toroidal metric",
}
# A later setting has no effect at its default, unless this gives the value that does what format 1 did.
AS_IN_FORMAT_1: dict[tuple[str, str], Any] = {("Map", "scaling"): "min_max", ("Map", "evenness"): 0}


def keyed_settings(section: BaseModel, without: Collection[str] = ()) -> dict[str, Any]:
    """A section as JSON values, less the settings in `without` and the later ones that have no effect."""
    kind = next(base.__name__ for base in type(section).__mro__ if base.__name__ in FORMAT_1_SETTINGS)
    always, table = FORMAT_1_SETTINGS[kind].split(), {}
    for name, dumped in section.model_dump(mode="json", exclude=set(without)).items():
        value, default = (
            getattr(section, name),
            type(section).model_fields[name].get_default(call_default_factory=True),
        )
        if name in always or value != AS_IN_FORMAT_1.get((kind, name), default):
            is_listed = isinstance(value, BaseModel) and type(value).__name__ in FORMAT_1_SETTINGS
            table[name] = keyed_settings(value) if is_listed else dumped
    return table
