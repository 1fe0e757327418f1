"""What an iteration reports."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Stats:
    """One iteration of an on-policy algorithm. What wasn't measured is NaN.

    Attributes:
        steps, iteration: transitions learned from, and updates made, so far.
        episodes: how many ended in this rollout.
        episode_return, episode_length: their means, in the environment's own reward.
        policy_loss, value_loss, entropy: means over every minibatch, each before its step.
        explained_variance: of the value targets by the critic before the update; 1 is perfect.
        kl: KL(old ‖ new) over the whole rollout, after the update.
        lr: the learning rate in this iteration.
    """

    steps: int
    iteration: int
    episodes: int
    episode_return: float
    episode_length: float
    policy_loss: float
    value_loss: float
    entropy: float
    explained_variance: float
    kl: float
    lr: float
