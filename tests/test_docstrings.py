"""Every public name is documented, in the form that editors and the API reference show."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from test_public import FOR_AUTHORS, NAMES, members

from fastrl.config.base import Config, options_of

PUBLIC = NAMES | FOR_AUTHORS
CLASSES = {name: x for name, x in PUBLIC.items() if inspect.isclass(x)}


def own_docstring(value: Any) -> str:
    """Returns a docstring that someone wrote, which a dataclass's default one is not."""
    text = inspect.cleandoc(value.__doc__ or "")
    return "" if inspect.isclass(value) and text.startswith(f"{value.__name__}(") else text


def entries(text: str, section: str) -> list[str]:
    """Returns what stands before the colon in each entry of a docstring's section."""
    found = re.search(rf"^{section}:\n((?: .*\n?)+)", text, re.MULTILINE)
    return re.findall(r"^ {4}(\S[^:\n]*)", found[1], re.MULTILINE) if found else []


def definitions(kind: type, name: str) -> list[Any]:
    """Returns the functions and properties of this name in a class and its bases, in that order."""
    found = [vars(base)[name] for base in kind.__mro__ if name in vars(base)]
    found = [x.func if isinstance(x, cached_property) else getattr(x, "__func__", x) for x in found]
    return [x for x in found if inspect.isfunction(x) or isinstance(x, property)]


def member_names(kind: type) -> list[str]:
    """Returns the pinned members, without the constructor and the keywords for networks."""
    names = (re.split(r"[ (]", x)[0] for x in members(kind))
    return [x for x in names if x != "__init__" and not x.endswith("=")]


def is_documented(kind: type, name: str) -> bool:
    if issubclass(kind, Config) and name in options_of(kind):
        return bool(options_of(kind)[name][1])
    listed = (entries(own_docstring(base), "Attributes") for base in kind.__mro__)
    return any(map(own_docstring, definitions(kind, name))) or any(name in x for x in listed)


def docstrings() -> Iterator[tuple[str, Any, str]]:
    """Yields the name, the object and the docstring of each public class, function and member."""
    for name, value in PUBLIC.items():
        if inspect.isclass(value) or inspect.isroutine(value) or inspect.ismodule(value):
            yield name, value, own_docstring(value)
    for name, kind in CLASSES.items():
        for member in ("__init__", *member_names(kind)):
            for found in filter(own_docstring, definitions(kind, member)):
                yield f"{name}.{member}", found, own_docstring(found)


def test_every_public_name_has_a_docstring() -> None:
    assert [name for name, _, text in docstrings() if not text] == []


def test_every_public_member_has_a_docstring_or_an_entry() -> None:
    pairs = [(name, x) for name, kind in CLASSES.items() for x in member_names(kind)]
    assert [f"{name}.{x}" for name, x in pairs if not is_documented(CLASSES[name], x)] == []


def test_every_public_constant_is_listed_by_its_module() -> None:
    for name, value in PUBLIC.items():
        if not callable(value) and not inspect.ismodule(value) and name != "__version__":
            module, constant = name.split(".")
            assert constant in entries(own_docstring(NAMES[module]), "Attributes")


def test_a_first_line_ends_a_sentence() -> None:
    firsts = {name: text.partition("\n")[0] for name, _, text in docstrings() if text}
    assert [name for name, line in firsts.items() if not line.endswith(".")] == []


def test_each_entry_under_args_names_one_parameter() -> None:
    wrong = [
        f"{name}: {entry}"
        for name, value, text in docstrings()
        for entry in entries(text, "Args")
        if entry.lstrip("*") not in inspect.signature(value).parameters
    ]
    assert wrong == []


def test_the_help_of_each_option_is_a_sentence() -> None:
    configs = [x for x in CLASSES.values() if issubclass(x, Config)]
    helps = {text for config in configs for _, text in options_of(config).values()}
    assert [x for x in helps if not re.fullmatch(r"[A-Z].*\.", x)] == []
