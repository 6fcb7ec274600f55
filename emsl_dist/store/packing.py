"""Named arrays in one string of bytes, for patches and scratch files.

An .npz file costs a quarter of a millisecond an array and three copies of each value, which would
be a fifth of an append, and safetensors holds no records. Here arrays are views of the bytes read.

The bytes are a checksum and the header's length, as 32-bit integers; the header, a JSON list of
each array's name, NumPy type and shape; and the values, each from a multiple of 64 bytes.
"""

import json
from collections.abc import Mapping
from math import prod

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

_ALIGNMENT, _PREFIX_BYTES = 64, 8


def pack(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the bytes of some arrays of numbers or records, as an array."""
    layout = [(name, dtype_to_descr(a.dtype), a.shape) for name, a in arrays.items()]
    header = json.dumps(layout).encode()
    start = _padded(_PREFIX_BYTES + len(header))
    content = np.zeros(start + sum(_padded(a.nbytes) for a in arrays.values()), np.uint8)
    content.data[_PREFIX_BYTES : _PREFIX_BYTES + len(header)] = header
    for array in arrays.values():
        np.ndarray(array.shape, array.dtype, content.data, start)[...] = array
        start += _padded(array.nbytes)
    prefix = content[:_PREFIX_BYTES].view("<u4")
    prefix[1] = len(header)
    prefix[0] = word_sum(content[4:])
    return content


def unpack(content: np.ndarray) -> dict[str, np.ndarray]:
    """Return the arrays in the bytes that `pack` made. Raises ValueError if they are damaged."""
    checksum, length = content[:_PREFIX_BYTES].view("<u4").tolist()
    if word_sum(content[4:]) != checksum:
        raise ValueError("its checksum differs")
    arrays, start = {}, _padded(_PREFIX_BYTES + length)
    for name, descr, shape in json.loads(content[_PREFIX_BYTES:][:length].tobytes()):
        dtype = descr_to_dtype(descr)
        n_bytes = prod(shape) * dtype.itemsize
        arrays[name] = content[start : start + n_bytes].view(dtype).reshape(shape)
        start += _padded(n_bytes)
    return arrays


def word_sum(content: np.ndarray) -> int:
    """Return a checksum that costs little beside a copy, and adds up over any choice of pieces."""
    return int(content.view("<u4").sum(dtype=np.uint32))


def _padded(n_bytes: int) -> int:
    return -(-n_bytes // _ALIGNMENT) * _ALIGNMENT
