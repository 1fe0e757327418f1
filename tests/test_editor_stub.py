"""fastrl/__init__.pyi spells out each algorithm's options for editors. Run this file for it."""

import ast
import dataclasses
import inspect
import re
import subprocess
import textwrap
from pathlib import Path

import pytest

import fastrl
from fastrl.algorithms.registry import ALGORITHMS

STUB = Path(__file__).parents[1] / "fastrl" / "__init__.pyi"
HEAD = '''"""The package's names, with each algorithm's options.

tests/test_editor_stub.py writes this file.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from fastrl.config.schedules import Schedule
from fastrl.config.shared import Activation, OptimizerChoice
'''
COMMON = {
    "source": "Any",
    "seed": "int | None",
    "device": "torch.device | str | None",
    "engine": 'Literal["auto", "native", "graph", "torch"]',
    "init_from": "str | os.PathLike[str] | None",
    "distributed": "bool",
    "modules": "Mapping[str, torch.nn.Module] | None",
    "critics": "Sequence[torch.nn.Module] | None",
}


def documentation(kind):
    arguments = inspect.getdoc(fastrl.Agent.__init__).partition("Args:")[2]
    summary, _, options = kind.__doc__.partition("\n\nOptions:")
    summary = "\n\n".join(textwrap.fill(x, 88) for x in summary.split("\n\n"))
    return f"{summary}\n\nArgs:{arguments}{options}\n"


def annotations(config_type):
    """Each option's type as its source spells it."""
    classes = [x for x in reversed(config_type.__mro__) if dataclasses.is_dataclass(x)]
    lines = [x for each in classes for x in ast.parse(inspect.getsource(each)).body[0].body]
    return {x.target.id: ast.unparse(x.annotation) for x in lines if isinstance(x, ast.AnnAssign)}


def declaration(kind):
    types = annotations(kind.config_type)
    types |= COMMON | {"config": f"{kind.config_type.__name__} | None"}
    parameters = [
        f"{x.name}: {types.get(x.name, 'torch.nn.Module | None')}"
        + ("" if x.default is x.empty else f" = {x.default!r}")
        for x in inspect.signature(kind).parameters.values()
    ]
    parameters.insert(2, "*")
    text = textwrap.indent(f'"""{documentation(kind)}"""', " " * 8)
    name, parameters = kind.__name__, ", ".join(parameters)
    return f"class {name}(_{name}):\n    def __init__(self, {parameters}) -> None:\n{text}\n"


def write():
    source = STUB.with_suffix(".py").read_text()
    imports = "\n".join(re.findall(r"^ +(from fastrl.*)", source, re.MULTILINE))
    for kind in ALGORITHMS.values():
        imports = re.sub(rf"\b{kind.__name__},", f"{kind.__name__} as _{kind.__name__},", imports)
    classes = "".join(map(declaration, ALGORITHMS.values()))
    STUB.write_text(f"{HEAD}{imports}\n__all__ = {fastrl.__all__}\n{classes}")
    for command in ("format", "check --fix --quiet", "format"):
        subprocess.run(["ruff", *command.split(), STUB], check=False)


@pytest.mark.parametrize("kind", ALGORITHMS.values())
def test_the_stub_has_every_option_with_its_default_and_meaning(kind):
    body = ast.parse(STUB.read_text()).body
    (init,) = next(x for x in body if getattr(x, "name", None) == kind.__name__).body
    found = {
        x.arg: ast.literal_eval(y)
        for x, y in zip(init.args.kwonlyargs, init.args.kw_defaults, strict=True)
    }
    assert found == {
        x.name: x.default for x in list(inspect.signature(kind).parameters.values())[2:]
    }
    assert ast.get_docstring(init).split() == documentation(kind).split()
    assert (
        next(ast.literal_eval(x.value) for x in body if isinstance(x, ast.Assign)) == fastrl.__all__
    )


if __name__ == "__main__":
    write()
