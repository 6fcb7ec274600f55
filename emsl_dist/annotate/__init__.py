"""The labelling page of `emsl annotate`."""
