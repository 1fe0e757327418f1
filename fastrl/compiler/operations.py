"""ATen's reductions, products, norms and losses, as functions of Elements.

Each takes the Algebra and then torch's own arguments, with Elements in place of tensors. A result
that is None is a by-product which only torch's backward pass reads.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fastrl.compiler.elements import ROW, STOP, Algebra, Elements, constants, has_rows
from fastrl.compiler.graph import Node
from fastrl.compiler.pointwise import huber, root, truth
from fastrl.compiler.unsupported import Unsupported
from fastrl.compiler.windows import WINDOWS

Axes: TypeAlias = int | Sequence[int] | None


def _axes(x: Elements, dim: Axes) -> tuple[int, ...]:
    listed = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return tuple(axis % x.ndim for axis in listed) if x.ndim else ()


def _reduction(kept: Callable[..., Elements]) -> Callable[..., Elements]:
    """Makes a reduction's rule from a function of (algebra, x, axes) that keeps the axes."""

    def rule(
        t: Algebra,
        x: Elements,
        dim: Axes = None,
        keepdim: bool = False,
        dtype: Any = None,
        **rest: Any,
    ) -> Elements:
        result = kept(t, x, _axes(x, dim), **rest)
        return result if keepdim else result.squeeze(_axes(x, dim))

    return rule


def _sum(t: Algebra, x: Elements, axes: Sequence[int]) -> Elements:
    return t.reduce("add", x, axes)[0]


def _amax(t: Algebra, x: Elements, axes: Sequence[int]) -> Elements:
    return t.reduce("maximum", x, axes)[0]


def _amin(t: Algebra, x: Elements, axes: Sequence[int]) -> Elements:
    return t.reduce("minimum", x, axes)[0]


def _var(t: Algebra, x: Elements, axes: Sequence[int], correction: float | None = None) -> Elements:
    squares = t.map(lambda y, mean: (y - mean) * (y - mean), x, t.mean(x, axes))
    return t.mean(squares, axes, 1 if correction is None else correction)


def _std(t: Algebra, x: Elements, axes: Sequence[int], correction: float | None = None) -> Elements:
    return t.map(root, _var(t, x, axes, correction))


def _with_mean(spread: Callable[..., Elements]) -> Callable[..., tuple[Elements, Elements]]:
    def rule(t: Algebra, x: Elements, dim: Axes = None, keepdim: bool = False, **rest: Any) -> Any:
        return _reduction(spread)(t, x, dim, keepdim, **rest), _reduction(Algebra.mean)(
            t, x, dim, keepdim
        )

    return rule


def _logsumexp(t: Algebra, x: Elements, axes: Sequence[int]) -> Elements:
    largest = _amax(t, x | STOP, axes)
    shift = t.map(lambda m: m.apply("abs").equals(math.inf).where(0, m), largest)
    total = _sum(t, t.map(lambda y, m: (y - m).apply("exp"), x, shift), axes)
    return t.map(lambda s, m: s.apply("log") + m, total, shift)


def _norm(t: Algebra, x: Elements, order: float = 2, *args: Any, **kwargs: Any) -> Elements:
    def kept(t: Algebra, x: Elements, axes: Sequence[int]) -> Elements:
        if order == 2:
            return t.map(root, _sum(t, t.map(lambda y: y * y, x), axes))
        if order not in (1, math.inf):
            raise Unsupported(
                f"a norm of order {order} has no native form", "use order 1, 2 or inf"
            )
        return (_sum if order == 1 else _amax)(t, t.map(lambda y: y.apply("abs"), x), axes)

    return _reduction(kept)(t, x, *args, **kwargs)


def _along(t: Algebra, function: Callable[[Node], Node], x: Elements, dim: int) -> Elements:
    return np.moveaxis(t.vectorwise(function, np.moveaxis(np.atleast_1d(x), dim, -1)), -1, dim)


def _arg_extreme(sign: int) -> Callable[..., Elements]:
    def rule(t: Algebra, x: Elements, dim: int | None = None, keepdim: bool = False) -> Elements:
        x, dim = (x.ravel(), 0) if dim is None else (x, dim)
        places = _along(t, lambda y: t.graph.node("argmax", (sign * y,), 1), x, dim)
        return places if keepdim else places.squeeze(dim)

    return rule


def _extreme(sign: int) -> Callable[..., Any]:
    """Makes the rule of torch.max or torch.min. Along an axis, a tie's first gets the gradient."""

    def rule(t: Algebra, x: Elements, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            return _reduction(_amax if sign > 0 else _amin)(t, x)
        places = _arg_extreme(sign)(t, x, dim)
        values = t.pick(np.moveaxis(x, dim, -1), places)
        return tuple(np.expand_dims(y, dim) if keepdim else y for y in (values, places))

    return rule


def _softmax(logarithm: bool) -> Callable[..., Elements]:
    def rule(t: Algebra, x: Elements, dim: int, half_to_float: bool = False) -> Elements:
        shifted = t.map(lambda y, m: y - m, x, _amax(t, x | STOP, [dim]))
        powers = t.map(lambda y: y.apply("exp"), shifted)
        if logarithm:
            return t.map(lambda y, s: y - s.apply("log"), shifted, _sum(t, powers, [dim]))
        return t.map(lambda y, s: y / s, powers, _sum(t, powers, [dim]))

    return rule


def _cumsum(t: Algebra, x: Elements, dim: int, dtype: Any = None) -> Elements:
    return _along(t, lambda y: t.graph.node("cumsum", (y,), which=y.features), x, dim)


def _bmm(t: Algebra, a: Elements, b: Elements) -> Elements:
    if not has_rows(b) and (b == b[0]).all():
        return t.matmul(a.reshape(-1, a.shape[-1]), b[0]).reshape(*a.shape[:2], -1)
    spans_the_batch = len(np.unique(np.concatenate([a[0].ravel(), b[0].ravel()]) & ROW)) > t.rows
    if spans_the_batch:  # the members of an ensemble
        return np.stack([t.matmul(x, y) for x, y in zip(a, b, strict=True)])
    return t.written_out(a, b)


def _addmm(
    t: Algebra, bias: Elements, a: Elements, b: Elements, beta: float = 1, alpha: float = 1
) -> Elements:
    if a.ndim == 2 and alpha == beta == 1:
        return t.matmul(a, b, bias)
    product = t.matmul(a, b) if a.ndim == 2 else _bmm(t, a, b)
    return t.map(lambda x, y: alpha * x + beta * y if beta else alpha * x, product, bias)


def _affine(t: Algebra, x: Elements, weight: Elements | None, bias: Elements | None) -> Elements:
    x = x if weight is None else t.map(lambda y, w: y * w, x, weight)
    return x if bias is None else t.map(lambda y, b: y + b, x, bias)


def _normalized(t: Algebra, x: Elements, size: int, eps: float, centered: bool) -> Elements:
    """Each run of `size` elements, over its deviation or its root mean square."""

    def normalize(y: Node) -> Node:
        if not y.shared:
            return t.graph.node("normalize", (y,), a=eps, b=centered)
        y = y - y.reduce() / size if centered else y
        return y / ((y * y).reduce() / size + eps).apply("sqrt")

    return t.vectorwise(normalize, x.reshape(-1, size)).reshape(x.shape)


def _layer_norm(
    t: Algebra, x: Elements, shape: list[int], weight: Any, bias: Any, eps: float
) -> Any:
    return _affine(t, _normalized(t, x, math.prod(shape), eps, True), weight, bias), None, None


def _rms_norm(t: Algebra, x: Elements, shape: list[int], weight: Any, eps: float | None) -> Any:
    eps = float(np.finfo(np.float32).eps) if eps is None else eps
    return _affine(t, _normalized(t, x, math.prod(shape), eps, False), weight, None), None


def _by_channel(x: Elements, *vectors: Elements | None) -> list[Any]:
    return [v if v is None else v.reshape(-1, *[1] * (x.ndim - 2)) for v in vectors]


def _group_norm(t: Algebra, x: Elements, weight: Any, bias: Any, *sizes: Any) -> Any:
    _, channels, pixels, groups, eps = sizes
    y = _normalized(t, x, channels // groups * pixels, eps, True)
    return _affine(t, y, *_by_channel(x, weight, bias)), None, None


def _batch_norm(t: Algebra, x: Elements, *rest: Any) -> Any:
    """Returns batch norm's three results, and then the new running mean and variance."""
    weight, bias, *running = _by_channel(x, *rest[:4])
    training, momentum, eps = rest[4:]
    axes = [0, *range(2, x.ndim)]
    mean, variance = (t.mean(x, axes), _var(t, x, axes, 0)) if training else running
    y = t.map(lambda y, m, v: (y - m) * (1 / (v + eps).apply("sqrt")), x, mean, variance)
    moved: list[Elements | None] = [None, None]
    if training and running[0] is not None:
        moved = [
            t.map(lambda old, new: old + momentum * (new - old), old.ravel(), new.ravel() | STOP)
            for old, new in zip(running, (mean, _var(t, x, axes, 1)), strict=True)
        ]
    return _affine(t, y, weight, bias), None, None, *moved


def _weight_norm(t: Algebra, v: Elements, g: Elements, dim: int = 0) -> Any:
    norms = _norm(t, v, 2, [axis for axis in range(v.ndim) if axis != dim], True)
    return t.map(lambda x, gain, norm: x * (gain / norm), v, g, norms), None


def _loss(t: Algebra, losses: Elements, reduction: int) -> Elements:
    """Reduces losses by torch's number for none, the mean or the sum."""
    return _reduction(Algebra.mean if reduction == 1 else _sum)(t, losses) if reduction else losses


def _logit_cross_entropy(
    t: Algebra,
    x: Elements,
    target: Elements,
    weight: Any = None,
    positive: Any = None,
    reduction: int = 1,
) -> Elements:
    def loss(x: Node, y: Node, positive: Node) -> Node:
        of_ones = (-x).apply("softplus")
        return (1 - y) * x + (
            of_ones if positive.scalar == 1 else of_ones * (1 + (positive - 1) * y)
        )

    losses = t.map(loss, x, target, constants(1) if positive is None else positive)
    return _loss(t, _affine(t, losses, weight, None), reduction)


def _cross_entropy(
    t: Algebra, p: Elements, target: Elements, weight: Any = None, reduction: int = 1
) -> Elements:
    """Returns binary cross-entropy as torch has it: bounded, with a finite gradient at 0 and 1."""

    def loss(p: Node, y: Node) -> Node:
        q = p.stop()
        ones, zeros = (x.apply("maximum", -100) for x in (q.apply("log"), (-q).apply("log1p")))
        slope = (q - y.stop()) / (q * (1 - q)).apply("maximum", 1e-12)
        return (y - 1) * zeros - y * ones + slope * (p - q)

    return _loss(t, _affine(t, t.map(loss, p, target), weight, None), reduction)


def _negative_log_likelihood(
    t: Algebra, x: Elements, target: Elements, weight: Any, reduction: int, ignored: int
) -> Any:
    index = t.map(lambda k: k.equals(ignored).where(0, k), target)
    shares = constants(1) if weight is None else t.pick(np.broadcast_to(weight, x.shape), index)
    shares = t.map(lambda k, w: k.equals(ignored).where(0, w), target, shares)
    losses = t.map(lambda y, w: w.where(-y * w, 0), t.pick(x, index), shares)
    if reduction != 1:
        return _loss(t, losses, reduction), None
    return t.map(lambda y, w: y / w, _loss(t, losses, 2), _loss(t, shares, 2)), None


def _safe_softmax(t: Algebra, x: Elements, dim: int, dtype: Any = None) -> Elements:
    """Attention's softmax, which is 0 where everything is masked."""
    none = t.map(lambda m: m.equals(-math.inf), _amax(t, x | STOP, [dim]))
    finite = t.map(lambda empty, y: empty.where(0, y), none, x)
    return t.map(lambda empty, y: empty.where(0, y), none, _softmax(False)(t, finite, dim))


def _glu(t: Algebra, x: Elements, dim: int = -1) -> Elements:
    return t.map(lambda y, gate: y * gate.apply("sigmoid"), *np.split(x, 2, dim))


def _embedding(
    t: Algebra, table: Elements, index: Elements, padding: int = -1, *flags: bool
) -> Elements:
    if any(flags):
        raise Unsupported("an embedding is sparse, or scales by frequency", "turn that option off")
    if padding >= 0:
        table = table.copy()
        table[padding] |= STOP
    return t.lookup(table, index)


OPERATIONS: dict[str, Callable[..., Any]] = {
    **WINDOWS,
    "sum": _reduction(_sum),
    "mean": _reduction(Algebra.mean),
    "amax": _reduction(_amax),
    "amin": _reduction(_amin),
    "any": _reduction(lambda t, x, axes: _amax(t, t.map(truth, x), axes)),
    "all": _reduction(lambda t, x, axes: _amin(t, t.map(truth, x), axes)),
    "var": _reduction(_var),
    "std": _reduction(_std),
    "var_mean": _with_mean(_var),
    "std_mean": _with_mean(_std),
    "logsumexp": _reduction(_logsumexp),
    "linalg_vector_norm": _norm,
    "argmax": _arg_extreme(1),
    "argmin": _arg_extreme(-1),
    "max": _extreme(1),
    "min": _extreme(-1),
    "cumsum": _cumsum,
    "_softmax": _softmax(False),
    "_log_softmax": _softmax(True),
    "_safe_softmax": _safe_softmax,
    "binary_cross_entropy": _cross_entropy,
    "nll_loss_forward": _negative_log_likelihood,
    "mm": Algebra.matmul,
    "mv": lambda t, a, b: t.matmul(a, b[:, None])[:, 0],
    "dot": lambda t, a, b: t.matmul(a[None], b[:, None])[0, 0, ...],
    "bmm": _bmm,
    "addmm": _addmm,
    "baddbmm": _addmm,
    "embedding": _embedding,
    "glu": _glu,
    "native_layer_norm": _layer_norm,
    "_fused_rms_norm": _rms_norm,
    "native_group_norm": _group_norm,
    "native_batch_norm": _batch_norm,
    "_weight_norm_interface": _weight_norm,
    "binary_cross_entropy_with_logits": _logit_cross_entropy,
    "mse_loss": lambda t, x, y, reduction=1: _loss(
        t, t.map(lambda a, b: (a - b) * (a - b), x, y), reduction
    ),
    "huber_loss": lambda t, x, y, reduction=1, delta=1.0: _loss(
        t, t.map(lambda a, b: huber(a, b, delta), x, y), reduction
    ),
    "smooth_l1_loss": lambda t, x, y, reduction=1, beta=1.0: _loss(
        t, t.map(lambda a, b: huber(a, b, beta) / beta, x, y), reduction
    ),
}
