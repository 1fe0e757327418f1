"""The networks that a user adds by `modules=`, and warnings of weights that nothing trains."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from fastrl._caller import first_level_outside
from fastrl.engine.model import Model


def as_modules(given: Any) -> nn.ModuleDict:
    if not isinstance(given, Mapping | nn.ModuleDict | None):
        raise TypeError(f"modules must be a dict from names to modules, got {type(given).__name__}")
    modules = nn.ModuleDict()
    for name, module in (given or {}).items():
        if not isinstance(module, nn.Module):
            raise TypeError(
                f"modules[{name!r}] must be a torch.nn.Module, got {type(module).__name__}"
            )
        try:
            modules[name] = module
        except (KeyError, TypeError) as error:
            raise ValueError(f"modules can't have the name {name!r}: {error.args[0]}") from None
    return modules


def warn_of_untrained(
    agent: object,
    model: Model,
    held: Iterable[nn.Module],
    trained: Mapping[str, nn.Module],
    loss: str = "the loss",
) -> None:
    """Warns of weights that get a gradient but no step, or the reverse, and closes the audit.

    An optimizer holds the `held` networks, and the `trained` ones should have had a gradient.
    """
    audit, model.audit.open = model.audit, False
    if strays := audit.reached.difference(*(x.parameters() for x in held)):
        names = ", ".join(_holders(agent, strays)) or "some weights"
        warnings.warn(
            f"the loss has a gradient for {names}, which no optimizer holds: pass it in modules= "
            "to have it trained and saved, or else freeze it with requires_grad_(False)",
            stacklevel=first_level_outside(),
        )
    for name, network in trained.items():
        weights = [x for x in network.parameters() if x.requires_grad]
        if weights and audit.stepped.isdisjoint(weights):
            warnings.warn(
                f"the module {name!r} gets no gradient, so it isn't trained: use it in {loss}, "
                "or else freeze it with requires_grad_(False)",
                stacklevel=first_level_outside(),
            )


def _holders(agent: object, weights: set[Tensor]) -> Iterator[str]:
    attributes = vars(agent)
    registered = {**attributes.get("_modules", {}), **attributes.get("_parameters", {})}
    for name, value in {**attributes, **registered}.items():
        own = value.parameters() if isinstance(value, nn.Module) else [value]
        if any(isinstance(x, Tensor) and x in weights for x in own):
            yield f"self.{name}"


def plain_state(module: nn.Module) -> dict[str, Any]:
    """Returns copies of a module's number and tensor attributes, which no `state_dict` holds."""
    plain = {k: x for k, x in vars(module).items() if isinstance(x, Tensor | int | float)}
    return {k: x.tolist() if isinstance(x, Tensor) else x for k, x in plain.items()}


def warn_of_unsaved(module: nn.Module, before: Mapping[str, Any]) -> None:
    now = plain_state(module)
    if names := [f"self.{k}" for k in now if repr(now[k]) != repr(before.get(k))]:
        warnings.warn(
            f"the update changes {', '.join(names)}, which checkpoints don't hold: keep it in a "
            "buffer, by register_buffer",
            stacklevel=first_level_outside(),
        )
