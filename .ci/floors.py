#!/usr/bin/env python3
"""Prints every lower bound in pyproject.toml as an exact version, for pip's --constraint.

With --needed, it prints instead what fastrl and its tests need, without fastrl itself.
"""

import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement

PYPROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
PROJECT = PYPROJECT["project"]


def expanded(lines: list[str]) -> Iterator[Requirement]:
    """The requirements, with fastrl's own extras replaced by what they hold."""
    for requirement in map(Requirement, lines):
        if requirement.name != PROJECT["name"]:
            yield requirement
            continue
        for extra in sorted(requirement.extras):
            yield from expanded(PROJECT["optional-dependencies"][extra])


needed = list(expanded([*PROJECT["dependencies"], "fastrl[test]"]))
if "--needed" in sys.argv:
    print(*needed, sep="\n")
else:
    for each in (*needed, *expanded(PYPROJECT["build-system"]["requires"])):
        for bound in each.specifier:
            if bound.operator == ">=":
                print(f"{each.name}=={bound.version}")
