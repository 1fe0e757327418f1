"""The public interface. A release may add to public.txt, and never takes from it."""

import dataclasses
import inspect
import re
from pathlib import Path

import fastrl
from fastrl import authoring, conformance, ops

PINNED = Path(__file__).with_name("public.txt")
NO_OWN_CONSTRUCTOR = (
    "Config",
    "Stats",
    "Batch",
    "Dataset",
    "Evaluation",
    "Sample",
    "Iteration",
    "Builder",
)
NAMES = {name: getattr(fastrl, name) for name in fastrl.__all__} | {
    f"ops.{name}": getattr(ops, name) for name in ops.__all__
}
FOR_AUTHORS = {
    f"{module.__name__.removeprefix('fastrl.')}.{name}": getattr(module, name)
    for module in (authoring, conformance)
    for name in module.__all__
    if name != "Batch"
}


def signature(function):
    found = inspect.signature(function)
    bare = [x.replace(annotation=x.empty) for x in found.parameters.values() if x.name[0] != "_"]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def members(kind):
    """What a class defines or inherits from private ones, by how it is called."""
    public = [*NAMES.values(), *(() if kind in NAMES.values() else FOR_AUTHORS.values())]
    bases = [x for x in kind.__mro__ if x.__module__.startswith("fastrl")]
    public += () if kind is fastrl.Agent else fastrl.Agent.__mro__
    bases = [x for x in bases if x is kind or x not in public]
    for name in sorted({name for base in bases for name in vars(base)}):
        member = getattr(kind, name, None)
        if name[0] != "_" and name not in getattr(kind, "__dataclass_fields__", ()):
            yield name + (
                signature(member) if callable(member) and not inspect.isclass(member) else ""
            )
    if dataclasses.is_dataclass(kind):
        for field in dataclasses.fields(kind):
            if field.name[0] != "_":
                configures = kind.__name__.endswith("Config")
                yield field.name + (f" = {getattr(kind(), field.name)!r}" if configures else "")
    if any("__init__" in vars(x) for x in bases) and not kind.__name__.endswith(NO_OWN_CONSTRUCTOR):
        yield "__init__" + signature(kind.__init__)
    yield from (f"{name}=" for name in getattr(kind, "network_names", ()))


def interface():
    for name, value in (NAMES | FOR_AUTHORS).items():
        yield name + (signature(value) if inspect.isroutine(value) else "")
        yield from (f"{name}.{x}" for x in members(value)) if inspect.isclass(value) else ()


def test_the_signatures_are_those_pinned():
    assert list(interface()) == PINNED.read_text().splitlines()


def test_every_name_is_in_the_docs():
    text = "".join(page.read_text() for page in PINNED.parents[1].glob("docs/*.md"))
    for name in (NAMES | FOR_AUTHORS).keys() - {"__version__"}:
        assert re.search(rf"\b{name.rpartition('.')[2]}\b", text), name


if __name__ == "__main__":
    PINNED.write_text("\n".join(interface()) + "\n")
