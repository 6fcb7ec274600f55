"""What the embedding of images and of texts share: resuming, the output, devices and precision."""

PRECISIONS = ("auto", "float32")
