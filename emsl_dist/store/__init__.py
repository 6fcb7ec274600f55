"""What is kept on disk: the zarr layout, checksums, checkpoints and scratch files."""
