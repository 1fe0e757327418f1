"""The arguments of `learn`, and how a run folder's config describes the run."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from fastrl._arguments import step_count
from fastrl._extension import __version__
from fastrl.config.base import UNSTORABLE
from fastrl.config.options import FLAG
from fastrl.files.state_file import PathLike
from fastrl.training.online_source import OnlineSource
from fastrl.training.trainable import Trainable

LIMIT_NAME = "eval_max_episode_steps (--eval-max-episode-steps)"


@dataclass
class Plan:
    """The arguments of `learn` that a run folder remembers."""

    steps: int  # in all
    out: PathLike | None
    eval_env: Any
    eval_every: int | None
    eval_episodes: int
    eval_max_episode_steps: int | None
    save_every: int | None
    best_by: str
    tensorboard: bool
    estimate_steps: int | None
    estimates: bool  # whether each evaluation estimates the policy from the agent's dataset

    def __post_init__(self) -> None:
        for name in (
            "eval_every",
            "eval_episodes",
            "eval_max_episode_steps",
            "save_every",
            "estimate_steps",
        ):
            if (value := getattr(self, name)) is not None or name == "eval_episodes":
                setattr(self, name, step_count(name, value, 1))
        for name, given in (
            ("save_every", self.save_every),
            ("tensorboard", FLAG.check("tensorboard", self.tensorboard)),
            ("best_by", self.best_by != "return"),
        ):
            if given and self.out is None:
                raise ValueError(f"{name} needs a run folder: give out=")
        if self.estimate_steps is not None and not self.estimates:
            raise ValueError('estimate_steps needs an offline agent, and best_by="estimate"')
        needs_play = self.best_by != "return" and not self.estimates
        if not self.plays and (needs_play or self.eval_episodes != 10):
            raise ValueError(
                "best_by and eval_episodes need evaluation: give eval_env or eval_every. Offline, "
                'best_by="estimate" needs neither'
            )
        if not self.plays and self.eval_max_episode_steps is not None:
            raise ValueError("eval_max_episode_steps needs evaluation: give eval_env or eval_every")

    @property
    def evaluates(self) -> bool:
        return self.plays or self.estimates

    @property
    def plays(self) -> bool:
        """Whether an evaluation plays episodes in an environment."""
        return self.eval_env is not None or (self.eval_every is not None and not self.estimates)

    def describe(self, agent: Trainable) -> dict[str, Any]:
        """The contents of config.toml for an agent's run."""
        source, changes = agent._source, agent._options
        plan = {
            name: value for name, value in vars(self).items() if name not in ("out", "estimates")
        }
        if not isinstance(plan["eval_env"], str | None):
            plan["eval_env"] = (
                None if plan["eval_env"] is getattr(source, "maker", 0) else UNSTORABLE
            )
        plan["eval_episodes"] *= self.plays
        origin = getattr(source, "origin", None)
        described = {
            "algorithm": agent._command_name,
            "source": source.name,
            "seed": agent.seed,
            "engine": agent._wanted_engine,
            "device": str(agent.device),
            "init_from": agent._init_from,
            **plan,
            "add_dataset": origin["source"]
            if origin and isinstance(source, OnlineSource)
            else None,
            "dataset": origin and {k: x for k, x in origin["arguments"].items() if x is not None},
            "options": agent.config._to_plain(),
            "record": {
                "engine": agent.engine,
                **({"env_backend": source.backend} if isinstance(source, OnlineSource) else {}),
                **(
                    {"ranks": agent._ranks.count, "launch": agent._ranks.launch}
                    if agent._ranks
                    else {}
                ),
                "fastrl": __version__,
                "torch": str(torch.__version__),
                "numpy": np.__version__,
                "gymnasium": gym.__version__,
                **(
                    {"changes": changes.count, "latest_changes": changes.latest}
                    if changes.count
                    else {}
                ),
            },
        }
        return {name: value for name, value in described.items() if value is not None}
