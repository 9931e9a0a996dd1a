"""Card section for the map."""

from typing import Annotated

from pydantic import Field

from hepsom.config.base import Section

Side = Annotated[int, Field(ge=2, le=1000)]


class Map(Section):
    samples: tuple[str, ...] = ("tw_sm", "qcd")
    """Samples whose selected jets train the map. Each has the same total weight."""
    training_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """Share of those samples' events that train the map. The others are held out for every result."""
    shape: tuple[Side, Side] = (60, 70)
    """Rows and columns of nodes."""
    epochs: Annotated[int, Field(ge=1, le=100_000)] = 50
    """Passes over the training jets."""
