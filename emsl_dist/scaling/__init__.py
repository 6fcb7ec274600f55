"""`emsl bench`: throughput against the number of workers, on the cluster at hand."""
