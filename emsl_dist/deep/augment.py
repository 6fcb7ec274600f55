"""Random changes to a whole batch of images at once, on the device that holds it."""

import math

import torch
from torch import Tensor
from torch.nn import functional

# The largest change of each kind. Lengths are shares of the image's side.
SHIFT = 0.125
ZOOM = 0.25
TURN = math.radians(20)
BRIGHTNESS = 0.5
CONTRAST = 0.6
SATURATION = 1.0
TINT = 0.2
CUTOUT = 0.5


def augment(images: Tensor, strength: float, flip: bool) -> Tensor:
    """Move, recolour and partly cover (n, C, H, W) images whose values lie in [0, 1]."""
    if flip:
        mirrored = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
        images = torch.where(mirrored, images.flip(3), images)
    if strength == 0:
        return images
    # A level for each image keeps some of them close to the plain images seen after training.
    level = strength * torch.rand(len(images), device=images.device).sqrt()
    return _cover(_recolour(_move(images, level), level), level)


def _jitter(level: Tensor, limit: float) -> Tensor:
    return limit * level * (2 * torch.rand_like(level) - 1)


def _move(images: Tensor, level: Tensor) -> Tensor:
    n, _, height, width = images.shape
    angle = _jitter(level, TURN)
    zoom_x, zoom_y = _jitter(level, ZOOM).exp(), _jitter(level, ZOOM).exp()
    # The sampling grid runs from -1 to 1 along both axes, whatever their lengths.
    aspect = height / width
    to_x = [zoom_x * angle.cos(), -zoom_y * angle.sin() * aspect, _jitter(level, 2 * SHIFT)]
    to_y = [zoom_x * angle.sin() / aspect, zoom_y * angle.cos(), _jitter(level, 2 * SHIFT)]
    transform = torch.stack(to_x + to_y, dim=1).view(n, 2, 3)
    grid = functional.affine_grid(transform, list(images.shape), align_corners=False)
    return sample_with_border(images, grid)


def sample_with_border(images: Tensor, grid: Tensor) -> Tensor:
    """Return `grid_sample` with border padding, which MPS lacks, by clamping the grid."""
    outermost = grid.new_tensor([1 - 1 / images.shape[3], 1 - 1 / images.shape[2]])
    return functional.grid_sample(images, grid.clamp(-outermost, outermost), align_corners=False)


def _recolour(images: Tensor, level: Tensor) -> Tensor:
    level = level.view(-1, 1, 1, 1)
    if images.shape[1] == 3:
        images = torch.lerp(images, images.mean(1, keepdim=True), _jitter(level, SATURATION))
        images *= _jitter(level.expand(-1, 3, 1, 1), TINT).exp()
    images = torch.lerp(images, images.mean((1, 2, 3), keepdim=True), _jitter(level, CONTRAST))
    return images.mul_(_jitter(level, BRIGHTNESS).exp()).clamp_(0, 1)


def _cover(images: Tensor, level: Tensor) -> Tensor:
    def band(pixels: int) -> Tensor:
        position = (torch.arange(pixels, device=level.device) + 0.5) / pixels
        return (position - torch.rand_like(level)[:, None]).abs() < CUTOUT / 2 * level[:, None]

    covered = band(images.shape[2])[:, None, :, None] & band(images.shape[3])[:, None, None, :]
    return torch.where(covered, images.mean((2, 3), keepdim=True), images)
