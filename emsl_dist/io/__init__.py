"""Users' files: features, labels and predictions, on local disks or at fsspec URLs."""
