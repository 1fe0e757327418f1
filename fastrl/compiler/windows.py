"""ATen's convolutions and pooling, with any number of axes, as functions of Elements.

Both read windows of their input. A window is a list of flat places, with -1 for padding.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from fastrl.compiler.elements import ROW, Algebra, Elements, constants, elements_of, has_rows
from fastrl.compiler.graph import Node, Patches, positions
from fastrl.compiler.unsupported import Unsupported

Places: TypeAlias = NDArray[np.int64]

_MOST_PLACES = 1 << 24  # csrc/machine/program.cpp
_POOL_DEFAULTS: tuple[Any, ...] = (None, (), 0, 1)


def _each_axis(axes: int, *settings: Any) -> list[tuple[int, ...]]:
    """Returns the settings of each axis, from one number for all axes or one for each."""
    return list(zip(*(np.broadcast_to(x, axes).tolist() for x in settings), strict=True))


def _sliding(count: int, kernel: int, stride: int, padding: int, dilation: int) -> Places:
    return np.arange(count)[:, None] * stride + np.arange(kernel) * dilation - padding


def _windows(sizes: Sequence[int], axes: Sequence[Places]) -> Places:
    """Returns flat [windows, places], from each axis's own coordinates, which may lie outside."""
    flat = np.zeros((1, 1), np.int64)
    for size, own in zip(sizes, axes, strict=True):
        outer, inner = flat[:, None, :, None], own[None, :, None, :]
        inside = (outer >= 0) & (inner >= 0) & (inner < size)
        flat = np.where(inside, outer * size + inner, -1).reshape(len(flat) * len(own), -1)
    return flat


def _convolution(t: Algebra, x: Elements, weight: Elements, bias: Any, *settings: Any) -> Elements:
    stride, padding, dilation, transposed, output_padding, groups = settings
    if has_rows(weight) or (bias is not None and has_rows(bias)) or not (x & ROW).any():
        raise Unsupported("a convolution is not one of rows with weights")
    sizes, axes = x.shape[2:], []
    each = _each_axis(
        len(sizes), sizes, weight.shape[2:], stride, padding, dilation, output_padding
    )
    for size, kernel, step, pad, gap, extra in each:
        if transposed:
            count = (size - 1) * step - 2 * pad + gap * (kernel - 1) + extra + 1
            spread = _sliding(count, kernel, 1, -pad, -gap)
            axes.append(np.where(spread % step, -1, spread // step))
        else:
            count = (size + 2 * pad - gap * (kernel - 1) - 1) // step + 1
            axes.append(_sliding(count, kernel, step, pad, gap))
    weights = [w.swapaxes(0, 1) if transposed else w for w in np.split(weight, groups)]
    biases = [None] * groups if bias is None else np.split(bias, groups)
    depth = x.shape[1] // groups
    if max(x[0].size, depth * math.prod(axis.size for axis in axes)) > _MOST_PLACES:
        raise Unsupported(f"a convolution reads over {_MOST_PLACES:,} numbers of each row")
    patches = _windows((depth, *sizes), [np.arange(depth)[None], *axes])

    def convolve(operands: list[Node], channels: int, y: Node) -> Node:
        own = patches
        if y.op == "take":  # such as from channels last to channels first, which then costs nothing
            own, y = np.where(patches < 0, -1, np.array(positions(y.which))[patches]), y.inputs[0]
        which = Patches(own.astype(np.int32).tobytes(), own.shape[1])
        return t.graph.node("convolve", (y, *operands), channels * len(own), which=which)

    results = []
    for part, own, shift in zip(np.split(x, groups, 1), weights, biases, strict=True):
        operands = [t.node(w.ravel(), True) for w in (own, shift) if w is not None]
        results.append(
            t.vectorwise(partial(convolve, operands, len(own)), part.reshape(len(x), -1))
        )
    return np.concatenate(results, 1).reshape(len(x), -1, *map(len, axes))


def _largest(t: Algebra, x: Elements, axes: Sequence[Places]) -> tuple[Elements, None]:
    """Returns each window's maximum, whose gradient goes to the first of a tie, as in torch."""
    lead, windows = x.shape[: -len(axes)], _windows(x.shape[-len(axes) :], axes)
    first = np.take_along_axis(windows, (windows >= 0).argmax(1)[:, None], 1)
    items = x.reshape(math.prod(lead), -1)[:, np.where(windows < 0, first, windows)]

    def make(runs: Elements, shared: bool) -> Elements:
        y = t.node(runs.ravel(), shared)
        return elements_of(t.graph.node("reduce", (y,), len(runs), which="maximum", a=1))[:, None]

    return t.itemwise(make, items.reshape(-1, items.shape[-1])).reshape(
        *lead, *map(len, axes)
    ), None


def _mean(t: Algebra, x: Elements, axes: Sequence[Places], of_ones: Any = 1.0) -> Elements:
    """Returns each window's mean.

    `of_ones` is what torch gives for an input of ones, which tells how it counts padding.
    """
    lead, windows = x.shape[: -len(axes)], _windows(x.shape[-len(axes) :], axes)
    items = np.where(windows < 0, constants(0), x.reshape(math.prod(lead), -1)[:, windows])
    shares = constants(np.ravel(of_ones) / (windows >= 0).sum(1))
    means = t.map(lambda y, share: y * share, t.reduce("add", items, [-1])[0][..., 0], shares)
    return means.reshape(*lead, *map(len, axes))


def _pool(name: str, dims: int) -> Callable[..., Any]:
    def rule(t: Algebra, x: Elements, *settings: Any) -> Any:
        ones = torch.ones(1, 1, *x.shape[-dims:], dtype=torch.float32, device="cpu")
        result = getattr(torch.ops.aten, name)(ones, *settings)
        kernel, stride, padding, dilation = [*settings, *_POOL_DEFAULTS[len(settings) :]][:4]
        counts = (result if (averages := "avg" in name) else result[0]).shape[2:]
        each = _each_axis(
            dims, counts, kernel, stride or kernel, padding, 1 if averages else dilation
        )
        axes = [_sliding(*numbers) for numbers in each]
        return _mean(t, x, axes, result.numpy()) if averages else _largest(t, x, axes)

    return rule


def _adaptive(combine: Callable[..., Any], dims: int) -> Callable[..., Any]:
    def rule(t: Algebra, x: Elements, counts: Sequence[int]) -> Any:
        axes = []
        for size, count in _each_axis(dims, x.shape[-dims:], counts):
            starts, stops = (
                np.arange(count) * size // count,
                -(-np.arange(1, count + 1) * size // count),
            )
            places = starts[:, None] + np.arange((stops - starts).max())
            axes.append(np.where(places < stops[:, None], places, -1))
        return combine(t, x, axes)

    return rule


WINDOWS: dict[str, Callable[..., Any]] = {"convolution": _convolution}
for _dims in (2, 3):  # torch pools one axis as two
    for _name in (f"max_pool{_dims}d_with_indices", f"avg_pool{_dims}d"):
        WINDOWS[_name] = _pool(_name, _dims)
    WINDOWS[f"adaptive_max_pool{_dims}d"] = _adaptive(_largest, _dims)
    WINDOWS[f"_adaptive_avg_pool{_dims}d"] = _adaptive(_mean, _dims)
