"""Card section for the map."""

from typing import Annotated, Any, Literal

from pydantic import Field

from hepsom.config.base import Count, NonNegative, Positive, Section

Side = Annotated[int, Field(ge=2, le=1000)]


class Map(Section):
    samples: tuple[str, ...] | None = None
    """Samples whose selected jets train the map, each with the same total weight. Unset: the backgrounds."""
    training_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """Share of those samples' events that train the map. The others are held out for every result."""
    scaling: Literal["robust", "min_max"] = "robust"
    """What spans 0 to 1: each feature's range without outliers and placeholders, or its whole range."""
    evenness: Annotated[float, Field(ge=0, le=1)] = 0.75
    """Share of the training weight spread evenly over where jets lie, so that rare ones get nodes too."""
    shape: tuple[Side, Side] = (60, 70)
    """Rows and columns of nodes."""
    epochs: Annotated[int, Field(ge=1, le=100_000)] = 50
    """Passes over the training jets."""
    batch_size: Count | None = None
    """Jets in each update. Unset: all of them."""
    sigma: tuple[Positive, Positive] | None = None
    """First and last width of the neighbourhood, in nodes. Unset: from the shape (20 to 1 for 60 x 70)."""
    learning_rate: tuple[NonNegative, NonNegative] | None = None
    """First and last learning rate. Unset: 1 for a full batch, and 1 to 0 for mini-batches."""
    schedule: Literal["auto", "linear", "exponential"] = "auto"
    """How both fall. `auto` is exponential for a full batch and linear for mini-batches."""
    init: Literal["random", "sample", "pca"] = "random"
    """Initial weights."""
    topology: Literal["rectangular", "hexagonal"] = "rectangular"
    """Grid of the nodes."""
    toroidal: bool = False
    """Join opposite edges of the grid."""
    metric: Literal["euclidean", "cosine", "mahalanobis"] = "euclidean"
    """Distance between a jet and a node."""
    spread: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Grow the map (GSOM) within `shape`; the higher, the more nodes. Unset: it does not grow."""

    @property
    def som_options(self) -> dict[str, Any]:
        """The settings that are parameters of `SOM`."""
        return self.model_dump(exclude={"samples", "training_fraction", "scaling", "evenness"})
