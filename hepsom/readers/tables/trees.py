"""Flat ROOT trees and RNTuples."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import uproot

from hepsom.config.base import unknown_name
from hepsom.errors import InputError
from hepsom.readers.root import open_root, root_identity, tree_names
from hepsom.readers.survey import Slice
from hepsom.readers.tables.table import TableFile, row_slices
from hepsom.records import Columns

NUMERIC_FIELDS = ("bool", "float", "double", "std::int", "std::uint")


class TreeTable(TableFile):
    def __init__(self, source: str, stack: contextlib.ExitStack, tree: str | None) -> None:
        directory = stack.enter_context(open_root(source))
        trees = tree_names(directory)
        if tree and tree not in trees:
            raise InputError(f"{source}: {unknown_name('tree', tree, trees)}")
        if not trees:
            raise InputError(f"{source} holds no tree: neither Delphes, NanoAOD's Events nor a feature table")
        if not tree and len(trees) > 1:
            raise InputError(f"{source} holds the trees {', '.join(trees)}; choose one with --tree or `tree`")
        self._tree = directory[tree or trees[0]]
        self._identity = f"{root_identity(directory)}-{tree or trees[0]}"
        self._branches = {branch.name: branch for branch in self._tree.values(recursive=False)}
        self.names = [name for name, branch in self._branches.items() if _is_flat(branch)]
        self.others = [name for name in self._branches if name not in self.names]

    def scan(self) -> tuple[str, list[Slice]]:
        return self._identity, row_slices(self._tree.num_entries, len(self.names))

    def read(self, piece: Slice, names: Sequence[str]) -> Columns:
        # Branch by branch, since `arrays` would evaluate each name as an expression.
        return {
            name: np.asarray(
                self._branches[name].array(entry_start=piece.start, entry_stop=piece.stop), np.float64
            )
            for name in names
        }


def _is_flat(branch: Any) -> bool:
    if not isinstance(branch, uproot.TBranch):
        return branch.typename.startswith(NUMERIC_FIELDS)
    kind = branch.interpretation
    is_number = isinstance(kind, uproot.interpretation.numerical.Numerical) and kind.to_dtype.kind in "biuf"
    return is_number and not kind.to_dtype.shape
