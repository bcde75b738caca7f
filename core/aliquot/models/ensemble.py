"""The members' average: all that it takes to predict from parsed rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from aliquot.columns import Floats
from aliquot.models.conversion import to_predictor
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

    def portable(self, sample: Matrix) -> "Ensemble":
        """The same with predictors for members, if each has one that agrees with it on `sample`.

        Converting reads scikit-learn's private attributes, whose meaning a release may change.
        """
        members = [
            replace(m, estimator=to_predictor(m.estimator, self.features)) for m in self.members
        ]
        for old, new in zip(self.members, members, strict=True):
            if not (
                new.estimator and np.allclose(new.outputs(sample), old.outputs(sample), 1e-9, 1e-12)
            ):
                return self
        return replace(self, members=members)
