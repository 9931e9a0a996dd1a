"""What a scan is asked to do, checked before any work starts."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hepsom.config.base import unknown_name
from hepsom.config.card import Card
from hepsom.errors import ConfigError, StoreError
from hepsom.store.folder import Folder
from hepsom.store.results import stored_samples

SIGNAL = "signal"  # stands for all signal samples together
MOST_EVENTS = 1e15  # that can be drawn at random


@dataclass(frozen=True)
class Request:
    data: str | None = None  # None: the card's data sample, or else pseudo-data
    injected: Mapping[str, float] = field(default_factory=dict)  # events, by sample or SIGNAL


def check_request(folder: Folder, card: Card, request: Request) -> str | None:
    """The name of the sample to scan, or None for pseudo-data. Reads no jets."""
    stored, roles = stored_samples(folder, card), {name: sample.role for name, sample in card.samples.items()}
    data = [request.data] if request.data else [name for name, role in roles.items() if role == "data"]
    if len(data) > 1:
        raise ConfigError(f"the card has several data samples ({', '.join(data)}); choose one with --data")
    if data and card.sample(data[0]).role == "background":
        raise ConfigError(f"--data {data[0]} is part of the background, and cannot be compared with itself")
    if "background" not in roles.values():
        raise ConfigError('a scan needs a background; give a sample role = "background"')
    known = [name for name, role in roles.items() if role in ("signal", "control")] + [SIGNAL] * (
        "signal" in roles.values()
    )
    for name, events in request.injected.items():
        if name not in known:
            raise ConfigError(f"--inject: {unknown_name('signal', name, known)}")
        if not 0 <= events <= MOST_EVENTS:
            raise ConfigError(
                f"--inject {name}: the events must be from 0 to {MOST_EVENTS:g}, not {events:g}"
            )
    for name, role in roles.items():
        if name not in stored and (role == "background" or name in data or name in request.injected):
            raise StoreError(
                f"{folder.root} lacks sample {name!r}; make it, or set samples.{name}.enabled=false"
            )
    return data[0] if data else None
