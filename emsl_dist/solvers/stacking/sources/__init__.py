"""The sources of evidence, one to a file. `stacking.recipes` says which a job consults."""
