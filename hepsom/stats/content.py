"""What a cluster holds, in words, and which of the paper's clusters that is."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hepsom.paper import published as paper
from hepsom.records import Columns

TAG_COUNTS = ("n_b", "n_c", "n_light")
# Counts are capped at three b, two c and one light subjet.
CATEGORIES = (4, 3, 2)
# A description, or a name from the paper, must hold for this share of a cluster's training jets.
MIN_PURITY = 0.7


class Content(NamedTuple):
    order: tuple[int, ...]  # sorts clusters alike on any map
    words: str
    paper_name: str | None = None
    purity: float | None = None


def tag_category(columns: Columns) -> np.ndarray:
    counts = tuple(columns[name].astype(np.int64) for name in TAG_COUNTS)
    return np.ravel_multi_index(counts, CATEGORIES, mode="clip")


def content_by_tags(category: np.ndarray, weight: np.ndarray) -> Content | None:
    """None unless most of these jets have the tags of one of the paper's clusters."""
    if (category < 0).any():
        return None
    shares = np.bincount(category, weight, math.prod(CATEGORIES)).reshape(CATEGORIES) / weight.sum()
    by_name = dict.fromkeys(paper.CLUSTERS, 0.0)
    for counts in np.ndindex(*CATEGORIES):
        by_name[paper.cluster_of(*counts)] += float(shares[counts])
    name = max(by_name, key=by_name.__getitem__)
    if by_name[name] < MIN_PURITY:
        return None
    b, c, light = (_usual_range(shares.sum(axis=others)) for others in ((1, 2), (0, 2), (0, 1)))
    words = f"{_count(b, CATEGORIES[0])} b, {_count(c, CATEGORIES[1])} c"
    if light == (0, 0):
        words += ", no light"
    return Content((0, b[0], c[0], -light[1]), words, name, min(by_name[name], 1))


def content_by_features(names: Sequence[str], pulls: np.ndarray) -> Content:
    """`pulls` are the cluster's mean features less those of all jets."""
    return Content((1,), contrast(names, pulls, 2) or "all jets")


def contrast(names: Sequence[str], pulls: np.ndarray, features: int) -> str:
    """The features that differ most, as in "high tau21, low n_light"."""
    furthest = np.argsort(-np.abs(pulls), kind="stable")[:features]
    return ", ".join(
        f"{'high' if pulls[i] > 0 else 'low'} {names[i]}" for i in furthest if abs(pulls[i]) > 1e-6
    )


def in_stable_order(contents: Sequence[Content], shares: Sequence[float]) -> list[int]:
    """The largest match of each of the paper's clusters, in its order, and then the rest by content and size.

    So cluster k is the paper's C-k if all seven are found, whatever further ones a seed adds.
    """
    by_size = sorted(range(len(contents)), key=lambda index: -shares[index])
    largest = {contents[index].paper_name: index for index in reversed(by_size)}
    first = [largest[name] for name in paper.CLUSTERS if name in largest]
    return first + sorted(
        (index for index in by_size if index not in first), key=lambda index: contents[index].order
    )


def _usual_range(shares: np.ndarray) -> tuple[int, int]:
    """The narrowest range of counts that holds most of the jets."""
    for width in range(1, len(shares)):
        held = np.convolve(shares, np.ones(width), mode="valid")
        if held.max() >= MIN_PURITY:
            return int(held.argmax()), int(held.argmax()) + width - 1
    return 0, len(shares) - 1


def _count(limits: tuple[int, int], categories: int) -> str:
    low, high = limits
    return f"{low}+" if high == categories - 1 else f"{low}" if low == high else f"{low} to {high}"
