"""Arguments that both buffers take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._arguments import integer
from fastrl.spaces.leaves import as_array


def sampler_seed(seed: int | None) -> int:
    """Returns a hash of the seed, so that neighbouring seeds give unrelated streams."""
    entropy = None if seed is None else integer("seed", seed, 0, 2**64 - 1)
    return int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])


def positions(index: Any, size: int) -> NDArray[np.int64]:
    """Returns the positions that an integer, a slice, integers of any shape or flags select."""
    if isinstance(index, slice):
        return np.arange(*index.indices(size), dtype=np.int64)
    array = as_array("the index", index)
    if array.dtype == np.bool_ and array.shape == (size,):
        return np.flatnonzero(array)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(
            f"the index must be integers, a slice or {size} flags, got {array.dtype} "
            f"{list(array.shape)}"
        )
    if array.dtype == np.uint64:  # so that a huge one doesn't wrap round to a valid negative
        array = np.minimum(array, np.uint64(2**63 - 1))
    return np.array(array, np.int64, order="C")
