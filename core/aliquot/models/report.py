"""What training found. It is saved with the model, and holds none of the table's rows."""

from pydantic import BaseModel

from aliquot.models.curve import Curve
from aliquot.results import Figure


class Reference(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """One model of the same kind, trained on all rows that are not held out."""

    rows: int
    seconds: float
    validation_score: float
    score: Figure


class Report(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    estimator: str
    score: Figure
    baseline: float
    """The score of always answering with the training rows' mean, or their shares of classes."""
    confidence: float
    curve: Curve
    stopped: str
    """Why training ended."""
    seconds: float
    table_rows: int
    validation_rows: int
    test_rows: int
    held_out: str
    """Where the test rows came from."""
    leaks: list[str]
    notes: list[str]
    reference: Reference | None = None
