"""Random numbers that follow from a key, so that torch and a native program draw the same ones."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fastrl._extension import core
from fastrl.ops.choice import choice

_GAMMA_ATTEMPTS = 5  # all fail in fewer than 3 draws of ten million, which then give the mode


class Draws(TorchFunctionMode):
    """A mode in which torch's usual random functions draw by a key, for float32 on the CPU.

    A number depends on the key, on how many draws came before, and on its place in its tensor.
    """

    def __init__(self, key: int, seed: int | None = None) -> None:
        """Draws by this key.

        `seed` is that of torch's generator. Code that gives it another gets torch's numbers.
        """
        super().__init__()
        self.key, self.count, self._seed = key, 0, seed

    def draw(self, shape: Sequence[int], normal: bool, like: Tensor | None = None) -> Tensor:
        """Standard normal numbers, or uniform ones in [0, 1). `like` is a tensor of that shape."""
        self.count += 1
        numbers = core.noise(self.key, self.count - 1, normal, torch.Size(shape).numel())
        return torch.from_numpy(numbers.reshape(tuple(shape)))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (
            (rule := _RULES.get(func)) is not None
            and _plain(args, kwargs)
            and self._seed in (None, torch.initial_seed())
        ):
            settings = {k: x for k, x in kwargs.items() if k not in _PLAIN_SETTINGS}
            if (drawn := rule(self, *args, **settings)) is not None:
                return drawn
        return func(*args, **kwargs)


_PLAIN_SETTINGS: dict[str, tuple[Any, ...]] = {
    "dtype": (torch.float32,),
    "device": ("cpu", torch.device("cpu")),
    "requires_grad": (False,),
    **dict.fromkeys(("generator", "out", "layout", "memory_format", "pin_memory", "names"), ()),
}


def _plain(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
    return all(x.is_cpu and x.dtype == torch.float32 for x in tensors) and all(
        x is None or x in _PLAIN_SETTINGS[k] for k, x in kwargs.items() if k in _PLAIN_SETTINGS
    )


def _like(draws: Draws, x: Tensor, normal: bool) -> Tensor:
    return draws.draw(x.shape, normal, x)


def _sized(normal: bool) -> Callable[..., Tensor]:
    def rule(draws: Draws, *sizes: Any, size: Any = None) -> Tensor:
        return draws.draw(size or (sizes if isinstance(sizes[0], int) else sizes[0]), normal)

    return rule


def _dropout(
    draws: Draws, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor | None:
    if not training or not 0 < p < 1:
        return None
    kept = (_like(draws, input, False) >= p) * (1 / (1 - p))
    return input.mul_(kept) if inplace else input * kept


@torch.no_grad()
def _normal(draws: Draws, mean: Any = 0.0, std: Any = 1.0, size: Any = None) -> Tensor:
    if size is not None:
        return mean + std * draws.draw(size, True)  # type: ignore[no-any-return]
    mean, std = torch.broadcast_tensors(torch.as_tensor(mean), torch.as_tensor(std))
    return mean + std * _like(draws, mean, True)  # type: ignore[no-any-return]


def _uniform(draws: Draws, x: Tensor, low: float = 0.0, to: float = 1.0, **named: float) -> Tensor:
    low = named.get("from", low)
    return x.copy_(low + (to - low) * _like(draws, x, False))


def _bernoulli(draws: Draws, input: Tensor, p: Any = None) -> Tensor:
    return (_like(draws, input, False) < (input if p is None else p)).float()


@torch.no_grad()
def _multinomial(
    draws: Draws, input: Tensor, num_samples: int, replacement: bool = False
) -> Tensor | None:
    if num_samples != 1:
        return None
    total = input.sum(-1, keepdim=True)
    return choice(input, total * _like(draws, total, False)).unsqueeze(-1)


@torch.no_grad()
def _dirichlet(draws: Draws, concentration: Tensor) -> Tensor:
    """Draws from a Dirichlet by gamma variates (Marsaglia and Tsang, 2000), in logarithms."""
    d = concentration + 2 / 3
    scale, log_cube = (9 * d).rsqrt(), torch.zeros_like(d)
    for _ in range(_GAMMA_ATTEMPTS):
        z, u = _like(draws, d, True), _like(draws, d, False)
        candidate = 3 * (scale * z).log1p()  # NaN where the method rejects z at once
        accepted = u.log() < 0.5 * z * z + d * (candidate - candidate.expm1())
        log_cube = torch.where(accepted, candidate, log_cube)
    log_gamma = d.log() + log_cube + (-_like(draws, d, False)).log1p() / concentration
    return log_gamma.softmax(-1).clamp(torch.finfo().tiny, 1 - torch.finfo().eps / 2)


_RULES: dict[Any, Callable[..., Tensor | None]] = {
    torch.randn: _sized(True),
    torch.rand: _sized(False),
    torch.randn_like: lambda draws, input: _like(draws, input, True),
    torch.rand_like: lambda draws, input: _like(draws, input, False),
    Tensor.normal_: lambda draws, x, mean=0, std=1: x.copy_(mean + std * _like(draws, x, True)),
    Tensor.uniform_: _uniform,
    Tensor.bernoulli_: lambda draws, x, p=0.5: x.copy_(_bernoulli(draws, x, p)),
    functional.dropout: _dropout,
    torch.dropout: lambda draws, input, p, train: _dropout(draws, input, p, train),
    torch.normal: _normal,
    torch.bernoulli: _bernoulli,
    Tensor.bernoulli: _bernoulli,
    torch.multinomial: _multinomial,
    Tensor.multinomial: _multinomial,
    torch._sample_dirichlet: _dirichlet,
}
