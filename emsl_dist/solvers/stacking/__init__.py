"""Stacking: weigh several sources of evidence by their out-of-fold predictions of the labels.

`stack` runs the folds, `classes` and `findings` hold the two likelihoods, and `sources` has a file
for each source.
"""
