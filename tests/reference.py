"""The scans as their definitions read, one trajectory and one step at a time, in float64."""

import numpy as np


def _by_trajectory(function):
    def scan(*arrays, gamma, **numbers):
        shape = arrays[0].shape
        columns = [np.broadcast_to(x, shape).reshape(shape[0], -1).T for x in (*arrays, gamma)]
        results = [
            function(*(x.tolist() for x in one), **numbers) for one in zip(*columns, strict=True)
        ]
        return np.moveaxis(np.array(results), 0, -1).reshape(-1, *shape)

    return scan


@_by_trajectory
def n_step_returns(reward, next_value, terminated, truncated, gamma, n):
    returns = []
    for start in range(len(reward)):
        total, discount = 0.0, 1.0
        for t in range(start, min(start + n, len(reward))):
            total += discount * reward[t]
            discount *= gamma[t]
            if terminated[t] or truncated[t]:
                break
        returns.append(total if terminated[t] else total + discount * next_value[t])
    return [returns]


@_by_trajectory
def vtrace(reward, value, next_value, log_ratio, terminated, truncated, gamma, **numbers):
    gae_lambda, rho_max, c_max = (numbers.get(k, 1.0) for k in ("gae_lambda", "rho_max", "c_max"))
    advantages, targets, later = [], [], 0.0
    for t in reversed(range(len(reward))):
        ratio = np.exp(log_ratio[t])
        delta = reward[t] + (0 if terminated[t] else gamma[t] * next_value[t]) - value[t]
        carried = 0 if terminated[t] or truncated[t] else gamma[t] * gae_lambda * later
        later = min(ratio, rho_max) * delta + min(ratio, c_max) * carried
        advantages.append(min(ratio, rho_max) * (delta + carried))
        targets.append(value[t] + later)
    return [advantages[::-1], targets[::-1]]


def gae(reward, value, next_value, terminated, truncated, **numbers):
    return vtrace(reward, value, next_value, 0.0, terminated, truncated, **numbers)


def discounted_returns(reward, terminated, truncated, *, gamma, next_value):
    return n_step_returns(reward, next_value, terminated, truncated, gamma=gamma, n=len(reward))
