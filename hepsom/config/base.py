"""What every section of a card or site profile shares."""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Probability = Annotated[float, Field(ge=0, le=1)]
Uncertainty = Annotated[float, Field(ge=0, le=10)]
Luminosity = Annotated[float, Field(ge=1e-12, le=1e9)]
Count = Annotated[int, Field(ge=1, le=10**12)]


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """A message for a name that does not exist, with the nearest one that does."""
    known = list(known)
    nearest = difflib.get_close_matches(name, known, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from: {', '.join(known) or '(none)'}"
    return f"unknown {kind} {name!r}; {hint}"


class Section(BaseModel):
    """A frozen table of settings that refuses keys it does not know."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, table: Any) -> Any:
        if isinstance(table, dict):
            unknown = [
                unknown_name("key", key, cls.model_fields) for key in table if key not in cls.model_fields
            ]
            if unknown:
                raise ValueError("; ".join(unknown))
            for key, value in table.items():
                # pydantic would read true as 1.
                if isinstance(value, bool) and "bool" not in str(cls.model_fields[key].annotation):
                    raise ValueError(f"{key} cannot be {str(value).lower()}")
        return table
