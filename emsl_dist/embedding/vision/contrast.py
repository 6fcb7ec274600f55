"""Fit pixels of more than 8 bits into the range from 0 to 1, without losing their detail."""

import numpy as np

_BIT_DEPTHS = (8, 10, 12, 14, 16)
# A picture whose bulk fills less of the scale than this would keep under 64 greys.
_LEAST_SPAN = 0.25
# The share of pixels at each end of the range that may be hot or dead.
_OUTLIERS = 0.005
# Markers and borders are ignored only if at least this share of the picture remains.
_LEAST_BULK = 0.1


def to_brightness(pixels: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the pixels on a scale from 0 to 1, and whether `keep_detail` stretched them.

    The bit depth is guessed from the values, as scanners put 10, 12 or 14 bits into 16 unmarked.
    """
    values = pixels.astype(np.float64)
    if not np.isfinite(values).all():
        raise ValueError("some pixels are NaN or infinite")
    low, high = values.min(), values.max()
    if low < 0 or high >= 2 ** _BIT_DEPTHS[-1]:
        return keep_detail((values - low) / (high - low or 1))
    is_unit = high <= 1 and pixels.dtype.kind in "fb"
    top = 1 if is_unit else next(2**bits - 1 for bits in _BIT_DEPTHS if high < 2**bits)
    scaled = values / top
    # An 8-bit picture that is only held in a wider type has no more detail to bring out.
    if high <= 255 and np.allclose(255 * scaled, np.rint(255 * scaled), rtol=0, atol=1e-3):
        return scaled, False
    return keep_detail(scaled)


def keep_detail(
    brightness: np.ndarray, is_padding: np.ndarray | None = None
) -> tuple[np.ndarray, bool]:
    """Return the picture, stretched if its bulk lies in a narrow band, and whether it was.

    Other pictures keep their scale, since how bright a picture is may say what it shows.
    """
    values = brightness.ravel() if is_padding is None else brightness[~is_padding]
    if not values.size:
        return brightness, False
    # A burnt-in marker or a border has one value, at an end of the range, and may be large.
    inner = values[(values > values.min()) & (values < values.max())]
    if inner.size >= _LEAST_BULK * values.size and np.ptp(inner) > 0:
        values = inner
    low, high = np.quantile(values, [_OUTLIERS, 1 - _OUTLIERS])
    if low == high:  # a few spots on a plain ground
        low, high = values.min(), values.max()
    if not 0 < high - low < _LEAST_SPAN:
        return brightness, False
    return (brightness - low) / (high - low), True
