"""The one way to label samples from outside the graph, with dense scores or shortlists."""

from emsl_dist.prediction.columns import predict_columns
from emsl_dist.prediction.fitted import FitInMemory, StoredFit
from emsl_dist.prediction.labelling import Predicted, predict

__all__ = ["FitInMemory", "Predicted", "StoredFit", "predict", "predict_columns"]
