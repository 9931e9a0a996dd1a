"""A card that format 1 stored, in today's terms. Its defaults were then those of the t -> cH search."""

from hepsom.config.keys import AS_IN_FORMAT_1
from hepsom.config.loading import Table, merge

T_TO_CH_SIGNALS = {"tw_hbb", "tw_hww", "tw_hzz", "tt_hbb"}


def upgraded(card: Table) -> Table:
    samples, analysis = card["samples"], card["analysis"]
    implied: Table = {
        "map": {name: AS_IN_FORMAT_1["Map", name] for name in ("scaling", "evenness")},
        "likelihood": {"compare": ["map", "supervised_map", "tag_counts", "k_means", "boosted_trees"]},
        "analysis": {"tables_are_preselected": True},
    }
    if "SR-II" in analysis["regions"]:
        implied["analysis"]["headline_region"] = "SR-II"
    if T_TO_CH_SIGNALS & samples.keys():
        implied["analysis"] |= {"parameter": "BR(t -> cH)", "paper_tables": True}
    # A name that matched no sample used to be passed over.
    known = {
        "may_be_empty": [name for name in analysis["may_be_empty"] if name in samples],
        "included": {name: factors for name, factors in analysis["included"].items() if name in samples},
    }
    # Half of the events used to train and count for nothing. Now all do both.
    if card.get("likelihood", {}).get("design_fraction") == 0.5:
        card = merge(card, {"likelihood": {"design_fraction": 1}})
    return merge(implied, card | {"analysis": analysis | known})
