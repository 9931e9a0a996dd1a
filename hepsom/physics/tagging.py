"""Flavour tags of subjets: drawn once, listed with their chances, or read from a file's scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import float64, int8, int64

from hepsom.config.analysis import Rate, Tagger, Tagging
from hepsom.jit import kernel, reads, writes
from hepsom.records import BOTTOM, CHARM, LIGHT, Columns


class TagOutcomes(NamedTuple):
    """Ways of tagging jets. Each jet's probabilities add up to 1, on average where some were sampled."""

    jet: np.ndarray  # (outcomes,) the jet's row, ascending
    probability: np.ndarray  # (outcomes,)
    tags: np.ndarray  # int8: a tag for each subjet of each outcome, end to end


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


def varied_chances(
    subjets: Columns, offsets: np.ndarray, outcomes: TagOutcomes, tagger: Tagger, varied: Sequence[Tagger]
) -> np.ndarray:
    """(outcomes, varied): each outcome's chance under the other taggers, over its chance under `tagger`."""

    def by_tag(tagger: Tagger) -> np.ndarray:
        as_b, as_c = tag_chances(subjets, tagger)
        return np.stack([as_b, as_c, 1 - as_b - as_c], axis=1)

    usual = by_tag(tagger)[..., None]
    others = np.stack([by_tag(other) for other in varied], axis=-1)
    ratios = np.divide(others, usual, out=np.ones_like(others), where=usual > 0)
    factors = np.ones((len(outcomes.jet), len(varied)))
    _multiply(offsets, outcomes.jet, outcomes.tags, ratios, factors)
    return factors


def draw_tags(as_b: np.ndarray, as_c: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    return _first_of(uniform < as_b, uniform < as_b + as_c)


def tags_from_scores(subjets: Columns, tagging: Tagging) -> np.ndarray:
    """Cuts on `b_score` and, if there is one, `c_score`."""
    is_b = subjets["b_score"] >= tagging.min_b_score
    is_c = subjets["c_score"] >= tagging.min_c_score if "c_score" in subjets else np.zeros_like(is_b)
    return _first_of(is_b, is_c)


def list_tags(
    offsets: np.ndarray, as_b: np.ndarray, as_c: np.ndarray, uniform: np.ndarray, min_probability: float
) -> TagOutcomes:
    """Every outcome of at least `min_probability`, and an unbiased sample of the rarer ones at that weight.

    A jet's 3^n outcomes lie end to end on [0, 1). A comb with teeth `min_probability` apart, shifted by the
    jet's `uniform`, hits each wide one for certain and a narrow one in proportion to its width.
    """
    subjets = np.diff(offsets)
    teeth = int(1 / min_probability) + 1
    most = np.minimum(3.0 ** np.minimum(subjets, 32), teeth).astype(np.int64)
    found = TagOutcomes(
        np.empty(most.sum(), np.int64), np.empty(most.sum()), np.empty((most * subjets).sum(), np.int8)
    )
    outcomes, tags = _comb(offsets, as_b, as_c, uniform, min_probability, most, *found)
    return TagOutcomes(found.jet[:outcomes], found.probability[:outcomes], found.tags[:tags])


def _chance(rate: Rate, pt: np.ndarray) -> np.ndarray:
    turn_on = rate.height * np.tanh(rate.rise * pt) / (1 + rate.fall * pt)
    return np.clip(rate.constant + rate.slope * pt + turn_on, 0, 1)


def _first_of(is_b: np.ndarray, is_c: np.ndarray) -> np.ndarray:
    return np.where(is_b, BOTTOM, np.where(is_c, CHARM, LIGHT)).astype(np.int8)


@kernel(reads(int64), reads(int64), reads(int8), reads(float64, 3), writes(float64, 2))
def _multiply(
    offsets: np.ndarray, jets: np.ndarray, tags: np.ndarray, ratios: np.ndarray, factors: np.ndarray
) -> None:
    at = 0
    for outcome, jet in enumerate(jets):
        for subjet in range(offsets[jet], offsets[jet + 1]):
            column = 0 if tags[at] == BOTTOM else 1 if tags[at] == CHARM else 2
            for k in range(factors.shape[1]):
                factors[outcome, k] *= ratios[subjet, column, k]
            at += 1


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
