"""The names for writing an algorithm. fastrl's own algorithms use no others.

Attributes:
    FLAG: The kind of option that is true or false.
    FRACTION: The kind of option that is a real number from 0 to 1, both included.
    NOT_NEGATIVE: The kind of option that is a real number of 0 or more.
    POSITIVE: The kind of option that is a real number above 0.
    SCHEDULE: The kind of option that is a `Schedule`.
    SIZES: The kind of option that is a tuple of layer sizes, such as (64, 64).
    Schedule: The type of a schedule, which gives a factor for a run's progress from 0 to 1. It is
        a name such as "linear", a function, or a list of [progress, factor] points.
"""

from fastrl.agent.batch import Batch
from fastrl.agent.iteration import Iteration
from fastrl.agent.network_builder import NetworkBuilder
from fastrl.agent.off_policy import OffPolicyAgent, OffPolicyStats
from fastrl.agent.offline import OfflineAgent, OfflineQStats, OfflineStats
from fastrl.agent.on_policy import OnPolicyAgent
from fastrl.agent.q_learning import ContinuousQ, DiscreteQ
from fastrl.config.on_policy import JointLossConfig, OnPolicyConfig
from fastrl.config.options import (
    FLAG,
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    SIZES,
    choice,
    count,
    option,
    real,
)
from fastrl.config.replay import (
    BoundedConfig,
    DeterministicConfig,
    OfflineConfig,
    OffPolicyConfig,
    QConfig,
)
from fastrl.config.schedules import SCHEDULE, Schedule
from fastrl.engine.method import Method, Minibatch
from fastrl.nets.distributions import tanh_log_jacobian
from fastrl.nets.outputs import bounded, choose, draw_bounded, jittered, masked, repeated
from fastrl.training.stats import OnPolicyStats

__all__ = [
    "FLAG",
    "FRACTION",
    "NOT_NEGATIVE",
    "POSITIVE",
    "SCHEDULE",
    "SIZES",
    "Batch",
    "BoundedConfig",
    "ContinuousQ",
    "DeterministicConfig",
    "DiscreteQ",
    "Iteration",
    "JointLossConfig",
    "Method",
    "Minibatch",
    "NetworkBuilder",
    "OffPolicyAgent",
    "OffPolicyConfig",
    "OffPolicyStats",
    "OfflineAgent",
    "OfflineConfig",
    "OfflineQStats",
    "OfflineStats",
    "OnPolicyAgent",
    "OnPolicyConfig",
    "OnPolicyStats",
    "QConfig",
    "Schedule",
    "bounded",
    "choice",
    "choose",
    "count",
    "draw_bounded",
    "jittered",
    "masked",
    "option",
    "real",
    "repeated",
    "tanh_log_jacobian",
]
