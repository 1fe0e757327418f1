"""A deep copy of an agent, whose environments may not survive one."""

import copy
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from gymnasium.utils import EzPickle
from gymnasium.vector import AsyncVectorEnv

from fastrl.agent.env_link import EnvLink
from fastrl.envs.layers import bases

if TYPE_CHECKING:
    from fastrl.agent.base import Agent

AgentT = TypeVar("AgentT", bound="Agent[Any, Any]")


def deep_copy(agent: AgentT, memo: dict[int, Any]) -> AgentT:
    clone = memo[id(agent)] = object.__new__(type(agent))
    if isinstance(agent._link, EnvLink):
        memo[id(agent._link)] = _copy_link(agent._link, memo)
    vars(clone).update(copy.deepcopy(vars(agent), memo))
    return clone


def _copy_link(link: EnvLink, memo: dict[int, Any]) -> EnvLink:
    """Environments that can't be copied are made anew, and put back as a checkpoint's would be."""
    cores = [core for env in link.envs.parts for core in bases(env)] if link.envs else []
    # Even a failed attempt to copy processes closes their pipes.
    in_processes = not cores or isinstance(cores[0], AsyncVectorEnv)
    # The copy of a MuJoCo, Box2D or Atari environment is a new one, from the same arguments.
    forgetful = any(isinstance(core, EzPickle) for core in cores)
    if not in_processes and not forgetful:
        with suppress(TypeError):  # such as for EnvPool, or an environment that holds a socket
            copied = copy.deepcopy(link, attempt := dict(memo))
            memo.update(attempt)
            return copied
    copied = copy.copy(link)
    copied.gathered = link.statistics()
    copied.envs, copied.collector, copied.pending = None, None, copy.deepcopy(link.position())
    if forgetful and link.maker is None:
        copied.envs = copy.deepcopy(link.envs, memo)
    return copied
