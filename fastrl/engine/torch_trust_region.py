"""TRPO's step on torch autograd. csrc/engine/trust_region.cpp is the native twin."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from fastrl.engine.batch import Batch
from fastrl.engine.seam import Loss, Model, Targets, TrustRegion, TrustRegionStep
from fastrl.engine.torch_samples import Samples
from fastrl.nets import distributions
from fastrl.ops import CGStatus, conjugate_gradient


class NaturalStep:
    """Vectors hold the policy's trainable parameters, end to end."""

    def __init__(self, model: Model, samples: Samples, loss: Loss, targets: Targets) -> None:
        self._model, self._samples, self._loss, self._targets = model, samples, loss, targets
        self._parameters = [p for p in model.policy.parameters() if p.requires_grad]
        self._all = torch.arange(samples.size, device=model.device)

    def take(self, region: TrustRegion) -> TrustRegionStep:
        loss, entropy, _ = self._measure()
        rejected = TrustRegionStep(loss, entropy, 0.0, 0.0, 0, False)
        if not self._parameters:
            return rejected
        rows = self._all if region.subset is None else self._all[region.subset[0]]
        parts = [
            self._gradient(self._loss.loss(batch) * share) for batch, share in self._chunks(rows)
        ]
        fisher = self._fisher(rows)
        solution = conjugate_gradient(
            fisher,
            torch.stack(parts).sum(0),
            steps=region.cg_steps,
            tolerance=region.cg_tolerance,
            damping=region.cg_damping,
        )
        if solution.status == int(CGStatus.NOT_FINITE):
            raise FloatingPointError("the gradient or a Fisher product is not finite")
        x = solution.x
        curvature = x.cpu().double().dot(fisher(x).cpu().double()).item()
        if not curvature > 0:  # also where the gradient is zero
            return rejected

        start = [parameter.detach().clone() for parameter in self._parameters]
        for backtracks in range(region.max_backtracks + 1):
            step = math.sqrt(2 * region.max_kl / curvature) * region.backtrack_ratio**backtracks
            self._move(start, -step * x)
            new_loss, _, kl = self._measure()
            if kl <= region.max_kl and new_loss < loss:
                return TrustRegionStep(loss, entropy, kl, step, backtracks, True)
        self._move(start, None)
        return rejected._replace(backtracks=region.max_backtracks)

    def _chunks(self, rows: Tensor) -> Iterator[tuple[Batch, float]]:
        """Each with its share of the rows."""
        for chunk in rows.split(self._model.chunk_size):
            advantage = self._targets.advantage[chunk]
            batch = self._samples.batch(chunk, self._targets, advantage, policy=True, critic=False)
            yield batch, len(chunk) / len(rows)

    def _gradient(self, y: Tensor, *, keep: bool = False, differentiable: bool = False) -> Tensor:
        """Zero for parameters that y doesn't use."""
        if not y.requires_grad:
            return y.new_zeros(sum(parameter.numel() for parameter in self._parameters))
        parts = torch.autograd.grad(
            y,
            self._parameters,
            retain_graph=keep or differentiable,
            create_graph=differentiable,
            materialize_grads=True,
        )
        return torch.cat([part.reshape(-1) for part in parts])

    def _fisher(self, rows: Tensor) -> Callable[[Tensor], Tensor]:
        """Products with the Hessian of the KL divergence from the old policy, at the old policy."""

        def kl_gradients() -> Iterator[Tensor]:
            for batch, share in self._chunks(rows):
                new = self._model.policy(batch.obs, batch.action_mask)
                kl = distributions.kl(batch.old_distribution, new, batch.action).mean()
                yield self._gradient(kl * share, differentiable=True)

        # One graph serves every product. Several would undo the bound that chunks put on memory.
        kept = list(kl_gradients()) if len(rows) <= self._model.chunk_size else None

        def product(v: Tensor) -> Tensor:
            parts = [self._gradient(g.dot(v), keep=True) for g in kept or kl_gradients()]
            return torch.stack(parts).sum(0)

        return product

    @torch.no_grad()
    def _measure(self) -> tuple[float, float, float]:
        """The loss, the entropy and the KL divergence, over the whole rollout."""
        loss = entropy = kl = 0.0
        for batch, share in self._chunks(self._all):
            loss += self._loss.loss(batch).item() * share
            new, _, mean_entropy, _ = batch._terms or self._loss._terms(batch)
            assert new is not None and mean_entropy is not None  # noqa: PT018
            entropy += mean_entropy.item() * share
            kl += distributions.kl(batch.old_distribution, new, batch.action).mean().item() * share
        return loss, entropy, kl

    @torch.no_grad()
    def _move(self, start: list[Tensor], change: Tensor | None) -> None:
        first = 0
        for parameter, saved in zip(self._parameters, start, strict=True):
            parameter.copy_(saved)
            if change is not None:
                parameter.add_(change[first : (first := first + saved.numel())].view(saved.shape))
