"""TEMPORARY: until its importers take it from `aliquot.api.models`."""

from aliquot.api.models import TrainedModel as TrainedModel
