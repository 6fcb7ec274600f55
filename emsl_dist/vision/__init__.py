"""From images to features. Only the modules that hold a neural network import torch."""
