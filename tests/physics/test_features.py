import itertools

import numpy as np
import pytest
import vector

from hepsom.config.analysis import DEFAULT_FEATURES, Features
from hepsom.physics.features import TaggedJets
from hepsom.physics.tagging import TagOutcomes
from hepsom.records import offsets_of
from hepsom.variables import VARIABLES
from tests.analysis.stores import SUBJETS, real_jets

TAG_FEATURES = [name for name, variable in VARIABLES.items() if variable.compute]


def tag_features(jets, rows, tags, settings):
    outcomes = TagOutcomes(rows, np.ones(len(rows)), offsets_of(jets.columns["n_subjets"][rows])[:-1], tags)
    return {name: VARIABLES[name].compute(TaggedJets(jets, outcomes, settings)) for name in TAG_FEATURES}


def literal_features(subjets, tags, fit):
    """The definitions of docs/analysis.md, word for word."""
    jet = sum(subjets[1:], subjets[0])
    b, c, light = (
        [subjet for subjet, tag in zip(subjets, tags, strict=True) if tag == kind] for kind in (5, 4, 0)
    )

    def chi_square(w):
        top_term = (((w + b[0]).mass - fit.top_mass) / fit.top_width) ** 2 if b else 0
        return ((w.mass - fit.w_mass) / fit.w_width) ** 2 + top_term

    if c and light:
        j = [min(light, key=lambda subjet: chi_square(c[0] + subjet))]
    elif len(light) > 1:
        pair = min(itertools.combinations(light, 2), key=lambda two: chi_square(two[0] + two[1]))
        j = [max(pair, key=lambda subjet: subjet.pt)]
    else:
        j = light
    x = c[:1] or [subjet for subjet in subjets if not any(subjet is tagged for tagged in b[:2])][:1]
    with_x = [(tagged + x[0]).mass for tagged in b[:2] if x]
    pairs = [(one + other).mass for one, other in itertools.combinations(subjets, 2)]
    return {
        "n_b": len(b),
        "n_c": len(c),
        "n_light": len(light),
        "pt_b": b[0].pt if b else 0,
        "pt_c": c[0].pt if c else 0,
        "de_b1": b[0].energy / jet.energy if b else 0,
        "de_b2": b[1].energy / jet.energy if b[1:] else 0,
        "de_c": c[0].energy / jet.energy if c else 0,
        "dx_cj": 1 - (c[0] + j[0]).mass / jet.mass if c and j else 0,
        "dx_bj": 1 - (b[0] + j[0]).mass / jet.mass if b and j else 0,
        "dx_cb": 1 - (c[0] + b[0]).mass / jet.mass if c and b else 0,
        "m_bb": (b[0] + b[1]).mass if b[1:] else 0,
        "m_b1x": with_x[0] if with_x else 0,
        "m_b2x": with_x[1] if with_x[1:] else 0,
        "m_bx_min": min(with_x, default=0),
        "m_w": min(pairs, key=lambda mass: abs(mass - fit.w_mass), default=0),
    }


@pytest.mark.parametrize("fit", [Features(), Features(w_mass=60, w_width=30, top_mass=150, top_width=5)])
def test_the_kernel_follows_the_definitions(fit):
    jets, random = real_jets("qcd"), np.random.default_rng(3)
    rows = random.choice(np.argsort(jets.columns["n_subjets"])[np.r_[:20, -80:0]], 300)
    tags = [
        random.choice([5, 4, 0, 0, 0], count).astype(np.int8) for count in jets.columns["n_subjets"][rows]
    ]
    found = tag_features(jets, rows, np.concatenate(tags), fit)
    for index, row in enumerate(rows):
        subjets = [
            vector.obj(**{name: jets.subjets[name][subjet] for name in ("px", "py", "pz", "energy")})
            for subjet in range(*jets.subjet_offsets[row : row + 2])
        ]
        ours = {name: found[name][index] for name in TAG_FEATURES}
        assert ours == pytest.approx(literal_features(subjets, tags[index], fit), abs=1e-7)


def test_features_match_a_separate_analysis_of_delphes_jets():
    with np.load(SUBJETS) as file:
        tags, expected = file["tw_hbb: tags"], file["tw_hbb: features"]
    found = tag_features(real_jets("tw_hbb"), np.arange(len(expected)), tags, Features())
    for name, column in zip(DEFAULT_FEATURES, expected.T, strict=False):
        # That analysis takes the leading light subjet, which is ours only if there is no choice.
        rows = found["n_light"] <= (1 if name in ("dx_cj", "dx_bj") else 99)
        assert column[rows].any()
        assert found[name][rows] == pytest.approx(column[rows], rel=1e-4, abs=1e-4), name
