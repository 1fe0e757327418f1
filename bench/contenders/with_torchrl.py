from collections.abc import Callable

import torch
import torchrl
from torchrl.objectives.value.functional import vec_generalized_advantage_estimate

from bench.inputs import GAE_LAMBDA, GAMMA, random_steps

VERSION = torchrl.__version__


def gae(steps: int, envs: int) -> Callable[[], object]:
    data = random_steps(steps, envs)
    arrays = (data.value, data.next_value, data.reward, data.terminated | data.truncated)
    tensors = [torch.from_numpy(x.T.copy())[..., None] for x in (*arrays, data.terminated)]
    return lambda: vec_generalized_advantage_estimate(GAMMA, GAE_LAMBDA, *tensors)
