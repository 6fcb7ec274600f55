"""From features to a partitioned kNN graph, one chunk or block at a time."""
