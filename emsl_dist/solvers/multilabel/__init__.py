"""Several labels a row, such as the findings of an X-ray. docs/xray.md gives the model."""

from emsl_dist.solvers.multilabel.joint import classify
from emsl_dist.solvers.multilabel.separate import one_against_rest

__all__ = ["classify", "one_against_rest"]
