"""From images to features. Only the modules that hold a neural network import torch."""

DEFAULT_MODEL = "facebook/dinov2-small"

ImageShape = tuple[int, int, int]  # height, width, channels
