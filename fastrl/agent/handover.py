"""Carrying a policy from one algorithm to another, so that it acts the same."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
import torch
from gymnasium import spaces

from fastrl._caller import first_level_outside
from fastrl.agent.deciding_network import DecidingNetwork, deciding_name, tensors_of
from fastrl.config.base import Config
from fastrl.config.shared import NetworkOptions
from fastrl.engine.method import is_critic
from fastrl.files.state_file import reading
from fastrl.nets.action_scale import ActionScale
from fastrl.nets.budget import spend_on_layers
from fastrl.spaces.actions import action_layout
from fastrl.training.checkpoints import Checkpoint
from fastrl.training.source import Source

_OF_THE_POLICY = "hidden activation layer_norm cnn normalize_obs obs_clip flatten_obs policy_obs"
_OF_THE_CRITICS = "critic_hidden critic_layer_norm critic_obs"
_LOG_STD = math.log(0.2)  # for a policy that brings no deviation of its own
_CRITIC_WARMUP = 5000  # a critic from offline data would mislead the policy at first
_BY_CLONING = (
    "BC can learn to imitate it, from a dataset of its actions, and any agent can start from BC"
)


class Handover:
    """The part of a checkpoint that an agent of another algorithm can take."""

    def __init__(self, saved: Checkpoint, earlier: Source, heir: str) -> None:
        """Raises unless the checkpoint's policy can be carried to the algorithm `heir`.

        `earlier` is the checkpoint's source. It gets the bounds that its policy keeps to.
        """
        self._saved, self._heir, state = saved, heir, saved.state
        self._layout = action_layout(space := earlier.spaces[1])
        self._scale, self._real = ActionScale(space), not all(self._layout.components)
        with reading(saved.path):
            self._algorithm, self._config = str(state["algorithm"]), dict(state["config"])
            self._name, self._given = deciding_name(state), set(state["given"])
            shared = {x: self._config[x] for x in self._config.keys() & vars(NetworkOptions())}
            names = f"{_OF_THE_POLICY} {_OF_THE_CRITICS}".split()
            self._shared = NetworkOptions._from_plain(
                {x: shared[x] for x in shared.keys() & names}, {}
            )
            self._scale.load_state_dict(state.get("actions", self._scale.state_dict()))
        self._bound = self._config.get(
            "action_bound", "clip" if self._algorithm == "bc" else "tanh"
        )
        self._require_portable()
        if not self._scale.bounded and isinstance(space, spaces.Box):
            center, half = (x.numpy().reshape(space.shape) for x in self._scale.buffers())
            low, high = (np.array(x, space.dtype) for x in (center - half, center + half))
            earlier.spaces = earlier.spaces[0], spaces.Box(low, high, dtype=low.dtype)
            earlier.inferred_actions = True

    def _refuse(self, cause: str) -> NoReturn:
        raise ValueError(
            f"{self._heir} can't act as the {self._algorithm} agent in {self._saved.path} does: "
            f"{cause}"
        )

    def _require_portable(self) -> None:
        if self._name is None:
            self._refuse(f"several networks decide that one's action together. {_BY_CLONING}")
        if self._config.get("memory", "none") != "none":
            self._refuse("that one has memory, which only PPO, A2C and TRPO can have")
        scale, on_policy = self._scale, "policy" in self._saved.state
        unit = (scale.half_range == 1).all() and not scale.center.any()
        mapped = scale.bounded and (self._config.get("scale_actions") or unit)
        if self._real and on_policy and not (mapped and self._bound in ("tanh", "clip")):
            self._refuse(
                f"that one's outputs aren't bounded and scaled to the space. {_BY_CLONING}"
            )
        if not scale.bounded and self._layout.nested:
            self._refuse("a part of the action has no bounds")

    def options(self, config: Config, given: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the options that the weights need. `given` are those that the user has set."""
        theirs, known = vars(self._shared), vars(config)
        needed = {name: theirs[name] for name in _OF_THE_POLICY.split()}
        if is_critic(self._name or ""):
            pairs = zip(("hidden", "layer_norm"), _OF_THE_CRITICS.split(), strict=False)
            needed |= {x: theirs[own] for x, own in pairs if theirs[own] is not None}
            needed["policy_obs"] = theirs["critic_obs"]
        if self._real:
            needed |= {"action_bound": self._bound, "scale_actions": True}
        for name in sorted(needed.keys() & given.keys()):
            if name in known and known[name] != needed[name]:
                raise ValueError(
                    f"{name} can't be changed: the policy in {self._saved.path} needs "
                    f"{name}={needed[name]!r}"
                )
        if known.get("memory"):
            self._refuse("that one has no memory")
        wanted = self._of_the_critics(needed) if "n_critics" in known or not self._real else {}
        self._require_held({**wanted, **needed})
        if self._real and known.get("critic_warmup") == 0:
            wanted["critic_warmup"] = _CRITIC_WARMUP
        self._keeps_deviation = "initial_std" in given
        wanted = {name: x for name, x in wanted.items() if name not in given}
        return {name: x for name, x in (wanted | needed).items() if name in known}

    def _of_the_critics(self, policy: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the options under which the critics fit too.

        DQN's critic is to be the policy itself.
        """
        if not self._real:
            return {
                "critic_hidden": None,
                "critic_layer_norm": None,
                "critic_obs": policy["policy_obs"],
            }
        if not (count := len(self._critics(self._saved.state))):
            return {}
        own = {name: getattr(self._shared, name) for name in _OF_THE_CRITICS.split()}
        return own | {"n_critics": count, "reward_scale": self._config.get("reward_scale", 1.0)}

    def _require_held(self, options: Mapping[str, Any]) -> None:
        """Raises if the file declares larger networks than it holds."""
        with self._saved.within_its_tensors():
            spend_on_layers(1, () if self._name in self._given else options["hidden"])
            spend_on_layers(
                1, () if "critics" in self._given else options.get("critic_hidden") or ()
            )

    @staticmethod
    def _critics(state: Mapping[str, Any]) -> list[list[torch.Tensor]]:
        each, method = list[list[torch.Tensor]](), state.get("method", {})
        while critic := tensors_of(method, f"networks.critic{len(each) + 1}."):
            each.append(critic)
        return each

    def give(self, agent: Any) -> None:
        """Puts the weights into an agent that has just been built with `options`."""
        state, mine = self._saved.state, agent._weights_state()
        if (name := deciding_name(mine)) is None:
            self._refuse(f"several networks decide {self._heir}'s action together")
        if self._real and self._bound != getattr(agent.config, "action_bound", "tanh"):
            self._refuse(f"that one clips its outputs, and {self._heir} has no action_bound")
        if (name in agent._model.given) != (self._name in self._given):
            self._refuse(
                f"that one's {self._name} was your own: pass the same kind of module as {name}="
                if self._name in self._given
                else f"that one's {self._name} is a default network, and this {name} is your own"
            )
        with reading(self._saved.path):
            theirs = DecidingNetwork.of(state, self._layout)
        own = DecidingNetwork.of(mine, agent._action_layout)
        if not own.take(theirs, None if self._keeps_deviation else _LOG_STD):
            self._refuse(f"the layers of its {self._name} differ from those of this {name}")
        self._saved.load_weights({"normalizer": agent.normalizer})
        if "method" in mine:
            agent._model.actions.load_state_dict(self._scale.state_dict())
            self._give_critics(agent, mine)
            for target, network, _ in agent._model.method._followers(1.0):
                target.copy_(network.detach())

    def _give_critics(self, agent: Any, mine: Mapping[str, Any]) -> None:
        own, theirs = self._critics(mine), self._critics(self._saved.state)
        if not (own and theirs):
            return
        config, wanted = vars(agent.config), self._of_the_critics({})
        differing = [name for name, x in wanted.items() if config.get(name, x) != x]
        shapes = [[[x.shape for x in critic] for critic in each] for each in (own, theirs)]
        one_is_own = ("critics" in agent._model.given) != ("critics" in self._given)
        if differing or one_is_own or shapes[0] != shapes[1]:
            cause = f"{differing[0]} differs" if differing else "their layers differ"
            warnings.warn(
                f"the critics begin untrained: those in {self._saved.path} don't fit, as {cause}",
                stacklevel=first_level_outside(),
            )
            return
        for mine_of_one, theirs_of_one in zip(own, theirs, strict=True):
            for tensor, saved in zip(mine_of_one, theirs_of_one, strict=True):
                tensor.copy_(saved)
