"""The members' average: all that it takes to predict from parsed rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from aliquot.columns import Floats
from aliquot.models.features import Features, Matrix
from aliquot.models.learners import Member, sharing_cores
from aliquot.models.target import Target
from aliquot.tasks import Runner, cores


@dataclass(frozen=True)
class Ensemble:
    features: Features
    target: Target
    members: Sequence[Member]

    def outputs(self, matrix: Matrix) -> Floats:
        """A number for each row, or a probability for each row and each of the target's classes."""
        classes = self.target.classes
        total = np.zeros((matrix.shape[0], len(classes)) if classes else matrix.shape[0])
        workers = min(cores(), len(self.members))

        def ask(member: Member) -> Floats:
            with sharing_cores(workers, "openmp"):
                return self.target.spread(member.outputs(matrix), member.classes)

        for outputs in Runner(workers).run(partial(ask, m) for m in self.members if len(total)):
            total += outputs
        return total / len(self.members)
