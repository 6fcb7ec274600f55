"""Turn images into features. Only the modules that hold a neural network import torch."""

DEFAULT_MODEL = "facebook/dinov2-small"
CAPTIONED_MODEL = "google/siglip-base-patch16-224"  # it also embeds texts, such as class names
# An image reduced to no less than twice the model's side resizes to nearly the same picture.
REDUCING_MARGIN = 2

ImageShape = tuple[int, int, int]  # height, width, channels
