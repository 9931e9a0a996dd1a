"""What one attempt at a task came to."""

from dataclasses import dataclass

from hepsom.errors import HepsomError


@dataclass(frozen=True)
class Outcome:
    result: bytes = b""  # pickled, so that the worker in between imports nothing for it
    seconds: float = 0
    refusal: HepsomError | None = None  # final: another attempt would say the same
    crash: str | None = None  # worth another attempt
    details: str = ""  # a traceback, or the last output
