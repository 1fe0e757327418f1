"""Whether ranks average their gradients, or gather their rollouts on the first."""

from typing import Any

import torch

from fastrl.agent.networks import ActorCriticModel

# A minibatch's rows times the weights, from which sharing its arithmetic out saves more than its
# message costs; and the rows below which sending the weights' gradient costs more than computing
# it. They come from `python -m bench.robot ranks`.
_LEAST_WORK, _LEAST_ROWS = 3e7, 512


def averages(model: ActorCriticModel, minibatch: int, stock: bool) -> bool:
    """Returns whether ranks should average their gradients, for minibatches of so many rows.

    On a CPU, it leaves an algorithm that isn't `stock` with rollouts that are gathered, since a
    loss may take statistics of its batch, or `improve` keep a state.
    """
    config: Any = model.config
    obstacle = None
    if model.memory:
        obstacle = "the networks have memory"
    elif any(isinstance(x, torch.optim.LBFGS) for x in model.optimizers):
        obstacle = "LBFGS computes gradients of its own"
    if config.average_gradients and obstacle:
        raise ValueError(f"average_gradients can't serve, since {obstacle}")
    if obstacle or config.average_gradients is not None:
        return bool(config.average_gradients)
    work = minibatch * sum(x.numel() for x in model.parameters())
    return model.device.type != "cpu" or (
        stock and work >= _LEAST_WORK and minibatch >= _LEAST_ROWS
    )
