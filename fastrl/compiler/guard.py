"""What a recorded function's Python can read or change, beside its tensors.

A program stands for the function only while that state stays as it was, and only if the function
changes none of it. As each piece of code is entered, and before it runs, the guard follows the
names in it through the objects that it can reach, and adds what it finds to a Baseline. An object
that it can't copy, such as a generator or a file, stops the recording.

fastrl's code and torch's layers have no effects, so there only what is read is watched.
"""

import argparse
import dataclasses
import dis
import enum
import functools
import operator
import sys
from collections import deque, namedtuple
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import torch
from torch import distributions, nn

from fastrl._interpreter import keep_attributes_fast
from fastrl.compiler.baseline import MISSING, Address, Baseline, Slot
from fastrl.compiler.numbers import Inputs, Number
from fastrl.compiler.purity import (
    IMPURE_BUILTINS,
    IMPURE_NAMES,
    PURE_PACKAGES,
    is_pure_callable,
    is_users,
    package_of,
)
from fastrl.compiler.unsupported import Unsupported

_IMMUTABLE = (
    *(type(None), type(...), int, float, complex, str, bytes, range, slice, enum.Enum, Number),
    *(type(dataclasses.MISSING), type(vars(dataclasses)["_HAS_DEFAULT_FACTORY"])),
    *(np.generic, np.dtype, np.ufunc, torch.dtype, torch.device, torch.finfo, torch.memory_format),
)
_CONTAINERS = (list, dict, set, deque, np.ndarray)
_VALUES = (*_IMMUTABLE, torch.Tensor, tuple, frozenset, *_CONTAINERS)
_DISTRIBUTIONS = (distributions.Distribution, distributions.Transform)
# Other people's classes whose state is all in their attributes.
_TupleField = type(vars(namedtuple("Any", "field"))["field"])
_OPEN = (
    nn.Module,
    *_DISTRIBUTIONS,
    torch.optim.Optimizer,
    SimpleNamespace,
    argparse.Namespace,
)
_TRUSTED = ("fastrl.", "torch.nn.", "torch.distributions.")
_OUT_OF_SIGHT = {"core", "_core", "_engines"}  # code with these names computes outside torch
_SIZES = {"len", "shape", "size", "numel", "nelement", "batch_shape"}
_OWN_DERIVATIVE = torch.autograd.Function.apply.__code__
_COMPUTE_NAMES = {"getattr", "setattr", "attrgetter", "asdict", "astuple"}  # of what they read
_MATCH_CLASS = dis.opmap["MATCH_CLASS"]
_MOST_ITEMS = 10_000
_KEEP_STATE_OUT = "do that in a callback, and let the loss and the networks only compute"


@dataclass
class _Reach:
    """The objects and names that the user's code can reach, or that trusted code can.

    Attributes:
        owners: the objects whose attributes are reached by name, each with the only names that
            matter there, or with None if all do.
    """

    users: bool
    names: set[str]
    visited: dict[int, Any] = field(default_factory=dict)
    owners: list[tuple[Any, frozenset[str] | None]] = field(default_factory=list)


class Guard:
    """The Python state of one recording, which starts from some `roots`.

    Attributes:
        inputs: the numbers in the `varying` slots, which aren't watched but read anew.
        saw_users_code: whether any ran.
    """

    def __init__(
        self,
        roots: Iterable[object],
        varying: Mapping[Address, Slot],
        device: torch.device | None = None,
    ) -> None:
        self.baseline = Baseline(set(varying))
        self.inputs = Inputs(varying.values(), self.baseline.checks, device)
        self.saw_users_code = self._interrupted = False
        self._entered: set[CodeType] = set()
        self._reached_code: set[CodeType] = set()
        # A layer's mode is watched from the start, since an update may set it for a while.
        self._trusted = _Reach(False, {"forward", "training"})
        self._users = _Reach(True, {"forward", "training", "__call__"})
        self._frame: FrameType | None = None
        self._places: dict[str, str] = {}  # where the user's code first has each name
        for root in roots:
            self._visit(root, self._trusted, "")
            if hasattr(root, "__dict__"):
                self._visit(root, self._users, "")

    @property
    def reads_sizes(self) -> bool:
        """Whether the user's code may have taken a tensor's size into Python."""
        return not _SIZES.isdisjoint(self._places)

    def value_of(self, tensor: torch.Tensor) -> None:
        """Watches the numbers in a tensor, which the recording takes for constants."""
        before = tensor.detach().clone()
        self.baseline.checks.append(lambda: torch.equal(tensor, before))

    @contextmanager
    def following(self) -> Iterator[None]:
        """Follows the code that runs in the block. Whatever that changes is undone, and raises."""
        outer = sys.gettrace()
        sys.settrace(self._enter)
        try:
            yield
        finally:
            sys.settrace(outer)
            changed = self.baseline.undo(self._users.names | self._places.keys())
            self._frame = None
            for reach in (self._trusted, self._users):
                reach.visited.clear()
                reach.owners.clear()
        for name in changed:
            raise self._refusal(f"the code changes `{name}`", name)

    def _enter(self, frame: FrameType, event: str, argument: Any) -> Any:
        if (code := frame.f_code) is _OWN_DERIVATIVE and torch.is_grad_enabled():
            what = f"{frame.f_locals['cls'].__name__} has a backward pass of its own"
            raise Unsupported(what, "write it with detach(), as in x + (y - x).detach()", frame)
        if code in self._entered or self._interrupted:
            return None
        if code.co_name == "_find_and_load" or _handles_a_signal(frame):
            self._interrupted = True  # a lazy import or a signal is no part of the function
            return self._leave_interruption
        self._entered.add(code)
        module = frame.f_globals.get("__name__", "__main__")
        if is_users(module):
            self._frame, self.saw_users_code = frame, True
            self._enter_users(code, frame)
        elif module.startswith(_TRUSTED) and not module.startswith("fastrl.compiler"):
            if not _OUT_OF_SIGHT.isdisjoint(code.co_names):
                raise Unsupported(f"the code calls fastrl's {code.co_name}", _KEEP_STATE_OUT, frame)
            self._learn(code.co_names, self._trusted)
        return None

    def _leave_interruption(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._interrupted = event != "return"
        return self._leave_interruption

    def _enter_users(self, code: CodeType, frame: FrameType) -> None:
        generated = code.co_filename == "<string>" and code.co_name.startswith("__")
        if (
            set(code.co_freevars) - {"__class__"}
            and code not in self._reached_code
            and not generated
        ):
            raise Unsupported(f"{code.co_name} reads variables that can't be watched", "", frame)
        self._reached_code.update(x for x in code.co_consts if isinstance(x, CodeType))
        names = []
        for name, kind, line in _names_in(code):
            if name not in self._places or kind.startswith("STORE"):
                self._places[name] = f"{code.co_filename}:{line}"
            if kind == "IMPORT_NAME":
                self._visit(sys.modules.get(name, MISSING), self._users, name)
            elif "GLOBAL" in kind:
                if name in IMPURE_BUILTINS and name not in frame.f_globals:
                    raise self._impure(name)
                self._read(frame.f_globals, {name}, self._users)
            elif "DEREF" not in kind:
                if name in IMPURE_NAMES:
                    raise self._impure(name)
                names.append(name)
        if {"getattr", "hasattr", "setattr"} & set(code.co_names):
            names += [x for x in code.co_consts if isinstance(x, str) and x.isidentifier()]
        self._learn(names, self._users)
        if _COMPUTE_NAMES.intersection(code.co_names) or _MATCH_CLASS in code.co_code[::2]:
            self._learn_all_data()

    def _learn_all_data(self) -> None:
        owners = (x for x, _ in self._users.owners if not isinstance(x, ModuleType))
        spaces = [x if isinstance(x, dict) else vars(x) for x in owners]
        data = [k for x in spaces for k, v in x.items() if not hasattr(v, "__get__")]
        self._learn([name for name in data if name[0] != "_"], self._users)

    def _refusal(self, what: str, name: str) -> Unsupported:
        error = Unsupported(what, _KEEP_STATE_OUT, self._frame)
        error.place = self._places.get(name, error.place)
        return error

    def _impure(self, name: str) -> Unsupported:
        return self._refusal(f"the code uses `{name}`, which has state or effects", name)

    def _learn(self, names: Iterable[str], reach: _Reach) -> None:
        if new := set(names) - reach.names:
            reach.names |= new
            for owner, present in list(reach.owners):
                if present is None:
                    self._read(owner, new, reach)
                elif not new.isdisjoint(present):
                    self._read(owner, new & present, reach)

    def _read(self, owner: Any, names: set[str], reach: _Reach) -> None:
        """Watches what a dict, an instance, a class or a module has under these names."""
        space = owner if isinstance(owner, (dict, type)) else vars(owner)
        if reach.users:
            self.baseline.keep(space)
        if names and (found := self.baseline.entries(space, names)):
            for name in sorted(found):
                self._visit(found[name], reach, name)

    def _own(self, owner: Any, reach: _Reach) -> None:
        present = None
        if not reach.users:  # trusted code reads what is there, or what hides a class's attribute
            kind = owner if isinstance(owner, type) else type(owner)
            present = _attributes(kind).union(vars(owner))
        reach.owners.append((owner, present))
        self._read(owner, set(reach.names) if present is None else reach.names & present, reach)

    def _visit(self, thing: Any, reach: _Reach, name: str) -> None:
        if id(thing) in reach.visited or type(thing) in _IMMUTABLE or thing is MISSING:
            return
        reach.visited[id(thing)] = thing
        for part in () if issubclass(type(thing), _IMMUTABLE) else self._parts(thing, reach, name):
            self._visit(part, reach, name)
        if reach.users and isinstance(thing, _VALUES):  # it may have attributes too
            if own := is_users(package_of(type(thing))):
                self._visit(type(thing), reach, name)
            if hasattr(thing, "__dict__") and (own or vars(thing)):
                self._own(vars(thing), reach)
        elif isinstance(thing, operator.attrgetter):
            self._learn_all_data()

    def _parts(self, thing: Any, reach: _Reach, name: str) -> Iterable[Any]:
        """Begins to watch a thing, and returns what can be reached through it without a name."""
        if isinstance(thing, torch.Tensor):
            self.baseline.watch.attribute(thing, "requires_grad")
            return ()
        if isinstance(thing, (tuple, frozenset)):
            return thing
        if isinstance(thing, _CONTAINERS):
            if reach.users:
                return self._contents(thing, name)
            return thing if name in ("transforms", "parts") else ()  # of torch's distributions
        if isinstance(thing, FunctionType):
            return self._closure(thing, reach, name)
        if isinstance(thing, MethodType):
            return thing.__func__, thing.__self__
        if isinstance(thing, functools.partial):
            return thing.func, thing.args, thing.keywords
        if isinstance(thing, property) and thing.fget and package_of(thing.fget) == "fastrl":
            self._learn(thing.fget.__code__.co_names, reach)  # it hands on what it reads
        if isinstance(thing, property | staticmethod | classmethod | functools.cached_property):
            return [getattr(thing, x, None) for x in ("fget", "__func__", "func")]
        if isinstance(thing, BuiltinFunctionType) and not isinstance(
            thing.__self__, ModuleType | None
        ):
            return (thing.__self__,)
        if isinstance(thing, type | ModuleType):
            return self._namespace(thing, reach, name)
        if (
            isinstance(thing, _OPEN)
            or (package := package_of(type(thing))) == "fastrl"
            or is_users(package)
        ):
            return self._instance(thing, reach, name)
        if (
            reach.users
            and not isinstance(thing, MemberDescriptorType | _TupleField)
            and not is_pure_callable(thing)
        ):
            raise self._impure(name or type(thing).__name__)
        return ()

    def _contents(self, container: Any, name: str) -> Iterable[Any]:
        if not isinstance(container, np.ndarray):
            if len(container) > _MOST_ITEMS:
                raise self._impure(name)
            return self.baseline.contents(container, name)
        if container.size > _MOST_ITEMS or container.dtype.hasobject:
            raise self._impure(name)
        self.baseline.numbers_in(container, name)
        return ()

    def _closure(self, function: FunctionType, reach: _Reach, name: str) -> Iterable[Any]:
        module = function.__globals__.get("__name__", "__main__")
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        held = [
            (variable, cell, Slot(cell, "cell_contents", True).get()) for variable, cell in cells
        ]
        if not is_users(module):
            pure = (
                module.partition(".")[0] in PURE_PACKAGES and function.__name__ not in IMPURE_NAMES
            )
            if reach.users and not pure:
                raise self._impure(name)
            return [x for _, _, x in held if isinstance(x, FunctionType)]  # a decorator's
        self._reached_code.add(function.__code__)
        if not reach.users:  # trusted code calls it
            self._visit(function, self._users, name)
            return ()
        self._own(function, reach)
        for variable, cell, value in held:
            if value is not MISSING:
                self._visit(
                    self.baseline.attribute(cell, "cell_contents", variable), reach, variable
                )
        return [self.baseline.attribute(function, x, x) for x in ("__defaults__", "__kwdefaults__")]

    def _namespace(self, thing: type | ModuleType, reach: _Reach, name: str) -> Iterable[Any]:
        package = package_of(thing)
        if is_users(package) or (package == "fastrl" and isinstance(thing, type)):
            self._own(thing, reach)
            special = [
                x for k, x in vars(thing).items() if k[:2] == "__" and isinstance(x, FunctionType)
            ]
            return [*getattr(thing, "__bases__", ()), *(special if is_users(package) else ())]
        drawn = isinstance(thing, ModuleType) and "random" in thing.__name__
        if (
            reach.users
            and (package not in PURE_PACKAGES or drawn)
            and thing is not argparse.Namespace
        ):
            raise self._impure(name)
        return ()

    def _instance(self, thing: Any, reach: _Reach, name: str) -> Iterable[Any]:
        kind = type(thing)
        own = (vars(base) for base in kind.__mro__ if reach.users and is_users(package_of(base)))
        slots = [
            k for space in own for k, x in space.items() if isinstance(x, MemberDescriptorType)
        ]
        if hasattr(thing, "__dict__"):
            keep_attributes_fast(thing)
            self._own(thing, reach)
        elif reach.users and not slots:
            raise self._impure(name or kind.__name__)
        for slot in slots:
            self._visit(self.baseline.attribute(thing, slot, slot), reach, slot)
        # Torch's code and the user's may each call a module that the other has reached.
        if isinstance(thing, nn.Module) or (reach.users and isinstance(thing, _DISTRIBUTIONS)):
            self._visit(thing, self._trusted if reach.users else self._users, name)
        if not isinstance(thing, nn.Module):
            return (kind,)
        registries: list[Any] = [thing._modules, thing._parameters, thing._buffers]
        for registry in registries if reach.users else ():
            self.baseline.registry(registry, f"{kind.__name__}'s buffers or weights")
        return kind, *(x for registry in registries for x in registry.values())


def _handles_a_signal(frame: FrameType) -> bool:
    """Whether a function has just been given the frame that it interrupts, as a handler is."""
    given = (y for x in frame.f_locals.values() for y in (x if type(x) is tuple else [x]))
    return any(x is frame.f_back for x in given)


@functools.lru_cache(256)
def _attributes(kind: type) -> frozenset[str]:
    return frozenset(dir(kind))


@functools.lru_cache(1024)
def _names_in(code: CodeType) -> list[tuple[str, str, int | None]]:
    """Each use of a name, with its opcode and its line."""
    named = (
        x for x in dis.get_instructions(code) if x.opcode in dis.hasname or "DEREF" in x.opname
    )
    return [(x.argval, x.opname, x.positions and x.positions.lineno) for x in named]
