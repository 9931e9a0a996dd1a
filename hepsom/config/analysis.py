"""Card sections that are cheap to change: nothing here causes a simulation."""

from hepsom.config.base import Positive, Section


class Tagging(Section):
    tagger: str = "stated"


class Features(Section):
    names: tuple[str, ...] = ()


class Analysis(Section):
    luminosity: Positive = 3000
    """Integrated luminosity in 1/fb."""
