"""A source of systematic uncertainty that the card defines."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from hepsom.config.base import Section

NuisanceName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,63}$")]


def _listed(names: Any) -> Any:
    return [names] if isinstance(names, str) else names


UpAndDown = Annotated[tuple[str, ...], BeforeValidator(_listed), Field(max_length=2)]


class Source(Section):
    name: NuisanceName
    """Of the nuisance parameter. Sources of one name move together."""
    samples: Annotated[tuple[str, ...], BeforeValidator(_listed), Field(min_length=1)] | None = None
    """Unset: every signal and background."""
    rate: Annotated[float, Field(gt=-1, le=10)] = 0
    """Relative change of the rate at +1 sigma."""
    weight: UpAndDown = ()
    """Columns that replace the event weight at +1 and -1 sigma. One alone is mirrored."""
    factor: UpAndDown = ()
    """The same, for columns that multiply the event weight."""
    scale: dict[str, Annotated[float, Field(gt=-1, lt=1)]] = Field(default_factory=dict)
    """Relative change of variables at +1 sigma, by name. It moves events between bins and past cuts."""
    shift: dict[str, float] = Field(default_factory=dict)
    """The same, in the variables' own units."""
    alternative: UpAndDown = ()
    """Control samples that replace the one in `samples` at +1 and -1 sigma. One alone is mirrored."""

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if sum(map(bool, (self.rate, self.weight, self.factor, self.variables, self.alternative))) != 1:
            raise ValueError(
                f"source {self.name!r} needs just one of `rate`, `weight`, `factor`, `scale` or `shift`, and "
                "`alternative`. For several, repeat the source under the same name"
            )
        if self.alternative and len(self.samples or ()) != 1:
            raise ValueError(f"source {self.name!r}: in `samples`, name the one that `alternative` replaces")
        return self

    @property
    def variables(self) -> list[str]:
        return list({**self.scale, **self.shift})

    @property
    def columns(self) -> list[str]:
        return [*self.variables, *self.weight, *self.factor]
