"""Published numbers, from arXiv:2503.09247 unless marked. They are shown beside ours and enter no result."""

from hepsom.config.card import Card

PARAMETER = "BR(t -> cH)"
# C-3 and C-5 both have one b and a c. Table 8 shows that nine in ten of C-3's top jets have only two
# subjets, and almost none of C-5's, so C-3 is read as the one with no light subjet.
CLUSTERS = ("C-1", "C-2", "C-3", "C-4", "C-5", "C-6", "C-7")
SIGNALS = frozenset({"tw_hbb", "tw_hww", "tw_hzz", "tt_hbb"})
BACKGROUNDS = frozenset({"tw_sm", "tt_sm", "qcd"})
SILHOUETTE, DAVIES_BOULDIN, TOPOGRAPHIC_ERROR = 0.46, 1.04, 0.033

# Table 3: per cent of jets in C-1 to C-7.
CLUSTER_SHARES = {
    "tw_sm": (5.45, 4.83, 2.51, 0.21, 12.19, 6.81, 67.15),
    "qcd": (82.84, 7.69, 0.23, 0.03, 0.47, 1.91, 6.26),
    "tw_wcs": (4.48, 5.39, 5.04, 0.42, 22.48, 11.02, 49.62),
    "tw_hbb": (2.19, 0.88, 3.65, 12.45, 7.67, 61.06, 7.99),
    "tw_hww": (46.93, 36.78, 0.36, 0.035, 2.67, 0.51, 11.08),
    "tw_hzz": (49.06, 35.37, 0.45, 0.049, 2.22, 0.67, 10.96),
    "tt_sm": (4.1, 4.86, 2.44, 0.1, 11.5, 5.5, 70.77),
    "tt_hbb": (0.9, 1, 3.5, 12.22, 7.9, 56.42, 15.27),
}

# Table 5: cross section in fb, and events at 3000/fb.
PRODUCTION = {
    "tw_sm": (435, 9.76e4),
    "qcd": (3.91e6, 1.17e10),
    "tw_hbb": (435, 8.61e4),
    "tw_hww": (72.3, 2330),
    "tw_hzz": (72.3, 188.5),
    "tt_sm": (7879, 1.77e6),
    "tt_hbb": (7879, 1.56e6),
}

# Tables 6 to 8: events by region, sample and cluster, the signal at a branching ratio of 1.
YIELDS: dict[str, dict[str, dict[str, float]]] = {
    "SR-I": {
        "tw_sm": {"C-4": 55.6, "C-5": 8.8, "C-6": 1673.8},
        "tt_sm": {"C-4": 796.5, "C-5": 194.7, "C-6": 25346.4},
        "tw_hbb": {"C-3": 0.9, "C-4": 6426.5, "C-5": 539.8, "C-6": 16229.9},
        "tw_hww": {"C-4": 0.33},
        "tw_hzz": {"C-4": 0.025},
        "tt_hbb": {"C-3": 78, "C-4": 111196.8, "C-5": 9141.6, "C-6": 282375.6},
    },
    "SR-II": {
        "tw_sm": {"C-4": 55.6, "C-5": 8.8},
        "tt_sm": {"C-4": 796.5, "C-5": 194.7},
        "tw_hbb": {"C-3": 0.9, "C-4": 6426.5, "C-5": 539.8},
        "tw_hww": {"C-4": 0.33},
        "tw_hzz": {"C-4": 0.025},
        "tt_hbb": {"C-3": 78, "C-4": 111196.8, "C-5": 9141.6},
    },
    "SR-III": {
        "tw_sm": {"C-3": 237.2, "C-4": 218.6, "C-5": 11795},
        "tt_sm": {"C-3": 3062.1, "C-4": 2637.3, "C-5": 203992.5},
        "tw_hbb": {"C-3": 1195.1, "C-4": 10840, "C-5": 6750.2},
        "tw_hww": {"C-3": 1.7, "C-4": 0.9, "C-5": 62},
        "tw_hzz": {"C-3": 0.3, "C-4": 0.1, "C-5": 4.2},
        "tt_hbb": {"C-3": 19968, "C-4": 181755.6, "C-5": 124066.8},
    },
}

# Table 9: S at a branching ratio of 1, B, and the significance by branching ratio.
TOTALS = {
    "SR-I": (425989.5, 28075.8, {1e-3: 2.5, 5e-4: 1.3, 3e-4: 0.8}),
    "SR-II": (127384, 1055.6, {1e-3: 3.8, 5e-4: 1.9, 3e-4: 1.2}),
    "SR-III": (344644.9, 221942.7, {1e-3: 0.7, 5e-4: 0.4, 3e-4: 0.2}),
}


# 95% limits on BR(t -> cH), observed and expected: EPJC 84 (2024) 757, and arXiv:2407.15172.
EXPERIMENTS = {"ATLAS": (3.4e-4, 2.3e-4), "CMS": (3.7e-4, 3.5e-4)}


def applies_to(card: Card) -> bool:
    """Whether the card asks for the paper's tables, and still has one of its signals."""
    return card.analysis.paper_tables and not SIGNALS.isdisjoint(card.samples)
