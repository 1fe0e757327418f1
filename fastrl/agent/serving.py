"""Using a trained agent: acting on the caller's observations, and exporting its policy."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from torch import Tensor

from fastrl._caller import first_level_outside
from fastrl.agent.parts import AgentParts, ConfigT, StatsT
from fastrl.envs.masks import from_environment
from fastrl.files.state_file import PathLike
from fastrl.nets.views import Padded
from fastrl.runs.export import Signature, export
from fastrl.spaces.masks import KEY


class Serving(AgentParts[ConfigT, StatsT]):
    """The methods of an agent that use its policy outside training."""

    @abstractmethod
    def act(self, obs: Any, *, deterministic: bool = True, action_mask: Any = None) -> Any:
        """Returns the action for one raw observation, or for a batch, ready for `env.step`.

        Args:
            obs: An element of `observation_space`, or several with one more axis in front.
            deterministic: True takes the policy's best action, and False draws one.
            action_mask: Flags that are true for each allowed choice, with the batch's axis if
                `obs` has one.
        """

    def predict(
        self,
        obs: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        action_mask: Any = None,
    ) -> tuple[Any, Any]:
        """Returns the action as `act` does, and the state for the next call: None without memory.

        Args:
            obs: An element of `observation_space`, or several with one more axis in front.
            state: What the last call returned. With None, every observation begins an episode.
            episode_start: A flag for each observation, which is true where it begins an episode.
            deterministic: True takes the policy's best action, and False draws one.
            action_mask: Flags that are true for each allowed choice.
        """
        if state is not None:
            raise ValueError("a state was given, but this agent's policy has no memory")
        return self.act(obs, deterministic=deterministic, action_mask=action_mask), None

    def initial_state(self, batch_size: int = 1) -> Any:
        """Returns the policy's state at an episode's start, for an export: None without memory."""
        return None

    def export(self, path: PathLike, *, action_mask: bool = False) -> None:
        """Writes deterministic `act` as an `.onnx` file, or a `.pt2` one for `torch.export.load`.

        It takes a batch of raw observations, and with `action_mask` a batch of masks too. A policy
        with memory takes its state after the observations, and gives the next one after the action.
        """
        self._warn_of_wrappers("the export")
        whole, seen = self._model.observations, self._model.acting_layout
        act, observed = self._acting_module(), None if action_mask else self._observed_mask
        if action_mask:
            self._action_layout.mask_layout()
        elif observed:
            seen = whole.subset([*seen.space, KEY])
        else:
            self._warn_of_no_mask("the export", "action_mask=True, or --action-mask")
        example_state = getattr(act, "example_state", lambda rows: None)
        act = act if seen is whole else Padded(act, whole, seen)
        export(
            Signature(seen, self._action_layout, action_mask, observed, example_state), act, path
        )

    def _warn_of_wrappers(self, what: str) -> None:
        """Warns once that `what` doesn't hold the statistics of the environment's wrappers."""

    def _mask_for(self, what: str, obs: Any, given: Any) -> Any:
        """The mask that was given, or else the observation's own."""
        if given is not None:
            return given
        if (observed := self._observed_mask) and (flags := observed.in_obs(obs)) is not None:
            return observed.masks.join(flags)
        self._warn_of_no_mask(what, "action_mask=")
        return None

    def _warn_of_no_mask(self, what: str, advice: str) -> None:
        masked = self._learned_with_masks and self._config.use_masks
        if masked and (key := f"{what} without a mask") not in self._told:
            if from_environment.get():
                return
            self._told |= {key}
            warnings.warn(
                f"this agent learned under action masks, and {key} may choose a forbidden action, "
                f"of which it has learned nothing: give {advice}",
                stacklevel=first_level_outside(),
            )

    @abstractmethod
    def _acting_module(self) -> Callable[[list[Tensor], Tensor | None], Any]:
        """Deterministic acting in torch alone, on the CPU: from leaves and a mask to actions."""
