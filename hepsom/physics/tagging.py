"""Flavour tags of subjets: drawn once, listed with their chances, or read from a file's scores."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numba import float64, int8, int64

from hepsom.config.analysis import Rate, Tagger
from hepsom.jit import kernel, reads, writes
from hepsom.records import BOTTOM, CHARM, LIGHT, Columns, offsets_of

# CMS's medium working points, which tag about 1% of light jets: for 2024, Run 2 legacy 2018 (two) and 2016.
MEDIUM_WORKING_POINTS = {
    "SubJet_btagUParTAK4B": 0.1272,
    "SubJet_btagDeepFlavB": 0.2783,
    "SubJet_btagDeepB": 0.4168,
    "SubJet_btagCSVV2": 0.8484,
}
TAG_COUNTS = ("n_b", "n_c", "n_light")
TAG_CATEGORIES = (4, 3, 2)  # counts are capped at three b, two c and one light subjet


class TagOutcomes(NamedTuple):
    """Sets of tags of jets. Each jet's probabilities add up to 1, on average where some were sampled."""

    jet: np.ndarray  # (outcomes,) the jet's row, ascending
    probability: np.ndarray  # (outcomes,)
    first_tag: np.ndarray  # (outcomes,) where in `tags` the tags of its subjets start
    tags: np.ndarray  # int8

    @classmethod
    def certain(cls, offsets: np.ndarray, tags: np.ndarray) -> "TagOutcomes":
        """One outcome a jet."""
        return cls(np.arange(len(offsets) - 1), np.ones(len(offsets) - 1), offsets[:-1], tags)

    def take(self, rows: np.ndarray) -> "TagOutcomes":
        return TagOutcomes(self.jet[rows], self.probability[rows], self.first_tag[rows], self.tags)


def tag_chances(subjets: Columns, tagger: Tagger) -> tuple[np.ndarray, np.ndarray]:
    """Each subjet's chance of ending up b-tagged, and of ending up c-tagged."""
    pt = np.hypot(subjets["px"], subjets["py"])
    as_b, as_c = np.zeros_like(pt), np.zeros_like(pt)
    for flavour, b_rate, c_rate in (
        (BOTTOM, tagger.b_as_b, tagger.b_as_c),
        (CHARM, tagger.c_as_b, tagger.c_as_c),
        (LIGHT, tagger.light_as_b, tagger.light_as_c),
    ):
        rows = subjets["flavour"] == flavour
        as_b[rows] = _chance(b_rate, pt[rows])
        as_c[rows] = (1 - as_b[rows]) * _chance(c_rate, pt[rows])
    return as_b, as_c


def chance_ratio(
    subjets: Columns, offsets: np.ndarray, outcomes: TagOutcomes, tagger: Tagger, varied: Tagger
) -> np.ndarray:
    """Each outcome's chance under the `varied` tagger, over its chance under `tagger`."""

    def by_tag(tagger: Tagger) -> np.ndarray:
        as_b, as_c = tag_chances(subjets, tagger)
        return np.stack([as_b, as_c, 1 - as_b - as_c], axis=1)

    usual = by_tag(tagger)
    ratios = np.divide(by_tag(varied), usual, out=np.ones_like(usual), where=usual > 0)
    factors = np.empty(len(outcomes.jet))
    _multiply(offsets, outcomes.jet, outcomes.first_tag, outcomes.tags, ratios, factors)
    return factors


def draw_tags(as_b: np.ndarray, as_c: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    return _first_of(uniform < as_b, uniform < as_b + as_c)


def tags_from_scores(subjets: Columns, min_b_score: float, min_c_score: float) -> np.ndarray:
    """Cuts on `b_score` and, if there is one, `c_score`."""
    is_b = subjets["b_score"] >= min_b_score
    return _first_of(is_b, subjets["c_score"] >= min_c_score if "c_score" in subjets else np.zeros_like(is_b))


def tag_category(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """One number for a jet's counts of b, c and light subjets; -1 if a table has no such counts."""
    if not all(name in columns for name in TAG_COUNTS):
        return np.full(len(columns["weight"]), -1)
    counts = tuple(np.nan_to_num(columns[name]).astype(np.int64) for name in TAG_COUNTS)
    return np.ravel_multi_index(counts, TAG_CATEGORIES, mode="clip")


def most_outcomes(subjets: np.ndarray, min_probability: float) -> np.ndarray:
    """How many outcomes `list_tags` can give for jets with so many subjets."""
    return np.minimum(3.0 ** np.minimum(subjets, 32), int(1 / min_probability) + 1).astype(np.int64)


def list_tags(
    offsets: np.ndarray, as_b: np.ndarray, as_c: np.ndarray, uniform: np.ndarray, min_probability: float
) -> TagOutcomes:
    """Every outcome of at least `min_probability`, and an unbiased sample of the rarer ones at that weight.

    A jet's 3^n outcomes lie end to end on [0, 1). A comb with teeth `min_probability` apart, shifted by the
    jet's `uniform`, hits each wide one for certain and a narrow one in proportion to its width.
    """
    subjets = np.diff(offsets)
    most = most_outcomes(subjets, min_probability)
    jet, probability = np.empty(most.sum(), np.int64), np.empty(most.sum())
    tags = np.empty((most * subjets).sum(), np.int8)
    outcomes, used = _comb(offsets, as_b, as_c, uniform, min_probability, most, jet, probability, tags)
    jet = jet[:outcomes]
    return TagOutcomes(jet, probability[:outcomes], offsets_of(subjets[jet])[:-1], tags[:used])


def _chance(rate: Rate, pt: np.ndarray) -> np.ndarray:
    turn_on = rate.height * np.tanh(rate.rise * pt) / (1 + rate.fall * pt)
    return np.clip(rate.constant + rate.slope * pt + turn_on, 0, 1)


def _first_of(is_b: np.ndarray, is_c: np.ndarray) -> np.ndarray:
    return np.where(is_b, BOTTOM, np.where(is_c, CHARM, LIGHT)).astype(np.int8)


@kernel(reads(int64), reads(int64), reads(int64), reads(int8), reads(float64, 2), writes(float64))
def _multiply(
    offsets: np.ndarray,
    jets: np.ndarray,
    first_tags: np.ndarray,
    tags: np.ndarray,
    ratios: np.ndarray,
    factors: np.ndarray,
) -> None:
    for outcome, jet in enumerate(jets):
        factor = 1.0
        for subjet in range(offsets[jet], offsets[jet + 1]):
            tag = tags[first_tags[outcome] + subjet - offsets[jet]]
            factor *= ratios[subjet, 2 - 2 * (tag == BOTTOM) - (tag == CHARM)]
        factors[outcome] = factor


@kernel(
    reads(int64), *[reads(float64)] * 3, float64, reads(int64), writes(int64), writes(float64), writes(int8)
)
def _comb(
    offsets: np.ndarray,
    as_b: np.ndarray,
    as_c: np.ndarray,
    shift: np.ndarray,
    spacing: float,
    most: np.ndarray,
    jet_out: np.ndarray,
    probability_out: np.ndarray,
    tags_out: np.ndarray,
) -> tuple[int, int]:
    outcomes = tags = 0
    for jet in range(len(offsets) - 1):
        tooth = 0
        for _ in range(most[jet]):
            point = (tooth + shift[jet]) * spacing
            if point >= 1:
                break
            start, width = 0.0, 1.0
            for subjet in range(offsets[jet], offsets[jet + 1]):
                b_width, c_width = width * as_b[subjet], width * as_c[subjet]
                if point < start + b_width:
                    tags_out[tags], width = BOTTOM, b_width
                elif point < start + b_width + c_width:
                    tags_out[tags], start, width = CHARM, start + b_width, c_width
                else:
                    tags_out[tags], start, width = LIGHT, start + b_width + c_width, width - b_width - c_width
                tags += 1
            jet_out[outcomes], probability_out[outcomes] = jet, max(width, spacing)
            outcomes += 1
            tooth = max(tooth + 1, int(np.ceil((start + width) / spacing - shift[jet])))
    return outcomes, tags
