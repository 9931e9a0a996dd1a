"""Figures, tables and the report page. Called, it is the function `hepsom.report(folder)`."""

import sys
from types import ModuleType
from typing import Any


class _CallablePackage(ModuleType):
    """Python binds an imported package to its name in `hepsom`, which would hide a function of that name."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return sys.modules["hepsom"].__getattr__("report")(*arguments, **options)


sys.modules[__name__].__class__ = _CallablePackage
