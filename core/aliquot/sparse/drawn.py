"""Some of a dataset's blocks as a source of their own, for tables too big to read whole."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from aliquot.blocks.stored import Blocks
from aliquot.columns import ROW
from aliquot.sources.protocol import Cells, Outline, Piece


class Drawn:
    def __init__(self, blocks: Blocks, fraction: float, seed: int) -> None:
        self.name, self.paths = blocks.name, blocks.paths
        self._blocks = blocks
        self._drawn = blocks.order(seed)[: math.ceil(fraction * len(blocks))]
        self.share = int(blocks.sizes[self._drawn].sum()) / max(int(blocks.sizes.sum()), 1)

    def fingerprint(self) -> None:
        return None

    def outline(self) -> Outline:
        whole = self._blocks.outline()
        rows, size = round(whole.rows * self.share), round(whole.size * self.share)
        return replace(whole, rows=rows, size=size)

    def pieces(self, size: int) -> Iterator[Piece]:
        each = self.outline().size // max(len(self._drawn), 1)
        for index in self._drawn.tolist():
            yield Piece(self.name, each, partial(self._cells, index))

    def _cells(self, index: int) -> Cells:
        return Cells(self._blocks.read(index, [*self._blocks.layout.names, ROW]).lazy())
