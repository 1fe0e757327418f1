"""The flags of `check` and `info`."""

from typing import Any

from fastrl.cli.parsing.flags import parsed
from fastrl.config.options import KEYWORDS, count


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("check", help="try an environment, and say what would hurt")
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a gymnasium id, module:factory or a compiled library")
    add(
        "--env-kwargs",
        type=parsed(KEYWORDS),
        metavar="JSON",
        help="These keyword arguments make the environment.",
    )
    add(
        "--steps",
        type=parsed(count(1)),
        default=3000,
        metavar="N",
        help="The trial takes this many random steps. [3000]",
    )

    parser = commands.add_parser("info", help="show what was built, and what is in use")
    parser.add_argument(
        "--include", action="store_true", help="Only the folder of fastrl_env.h is printed."
    )
