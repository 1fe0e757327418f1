"""`fastrl compare DIR DIR...`"""

import argparse
import json

from fastrl.cli import algorithms
from fastrl.cli.terminal import show
from fastrl.runs.comparison import as_plain
from fastrl.search.comparing import compare


def compare_command(arguments: argparse.Namespace) -> None:
    names = "env env_kwargs episodes seed max_episode_steps best jobs".split()
    keywords = {name: getattr(arguments, name) for name in names}
    found = compare(arguments.paths, algorithm=algorithms.own_class(), **keywords)
    if arguments.json:
        print(json.dumps(as_plain(found)))
    else:
        show(found)
    if arguments.plot:
        found.plot(arguments.plot)
    if arguments.plot and not arguments.json:
        show(f"Wrote {arguments.plot}")
