"""The flags of the commands that use saved runs."""

from pathlib import Path
from typing import Any

from fastrl.cli.parsing import datasets
from fastrl.cli.parsing.algorithms import add_class_flag
from fastrl.cli.parsing.flags import parsed
from fastrl.cli.parsing.stock import facts
from fastrl.config.options import FRACTION, KEYWORDS, NAMES, SIZES, count


def add_commands(commands: Any) -> None:
    for add in (_add_eval_record_export, _add_compare, _add_estimate, _add_plot):
        add(commands)


def _add_episode_flags(parser: Any, episodes: int) -> None:
    add, whole = parser.add_argument, parsed(count(0))
    seed = facts()["evaluation_seed"]
    add(
        "--env",
        metavar="SOURCE",
        help="The episodes are played in this gymnasium id, or module:factory. [the run's id]",
    )
    add(
        "--env-kwargs",
        type=parsed(KEYWORDS),
        metavar="JSON",
        help="These keyword arguments make the environment. [the run's]",
    )
    add(
        "--episodes",
        type=whole,
        default=episodes,
        metavar="N",
        help=f"This many episodes are played. [{episodes}]",
    )
    add(
        "--seed",
        type=whole,
        default=seed,
        metavar="S",
        help=f"This seed chooses the episodes. [{seed}]",
    )


def _add_eval_record_export(commands: Any) -> None:
    whole = parsed(count(0))

    def command(name: str, summary: str, episodes: int | None) -> Any:
        parser = commands.add_parser(name, help=summary)
        add = parser.add_argument
        add(
            "path", type=Path, metavar="DIR", help="a run folder, a folder of seeds or a checkpoint"
        )
        add(
            "--best", action="store_true", help="The run's best checkpoint is used, not its latest."
        )
        add_class_flag(parser)
        if episodes:
            _add_episode_flags(parser, episodes)
        parser.set_defaults(command=name)
        return add

    add = command("eval", "score a saved agent", 10)
    add(
        "--info-keys",
        type=parsed(NAMES),
        metavar="KEY,KEY",
        help="These entries of each episode's last info are reported. [the run's]",
    )
    add(
        "--max-episode-steps",
        type=parsed(count(1)),
        metavar="N",
        help="An episode is cut after this many steps. [the time limit]",
    )
    add = command("record", "make a GIF or a video of a saved agent", 1)
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="The video goes to this .gif or .mp4 file. [episode.gif, in the run folder]",
    )
    add(
        "--max-steps",
        type=whole,
        default=1000,
        metavar="N",
        help="At most this many steps of each episode are recorded. [1000]",
    )
    add = command("export", "write a policy that runs without fastrl", None)
    add("file", type=Path, metavar="FILE", help=".onnx, or .pt2 for torch.export")
    add("--action-mask", action="store_true", help="The export gets an input for action masks.")


def _add_compare(commands: Any) -> None:
    parser = commands.add_parser("compare", help="tell whether one folder of seeds beats another")
    add = parser.add_argument
    add("paths", nargs="+", metavar="DIR", help="folders of seeds, run folders or checkpoints")
    add("--best", action="store_true", help="Each run's best checkpoint is used, not its latest.")
    _add_episode_flags(parser, facts()["compared_episodes"])
    add(
        "--max-episode-steps",
        type=parsed(count(1)),
        metavar="N",
        help="An episode is cut after this many steps. [the time limit]",
    )
    add(
        "--jobs",
        type=parsed(count(1)),
        metavar="N",
        help="This many runs play at once. [one a core]",
    )
    add("--json", action="store_true", help="The comparison is printed as JSON.")
    add(
        "--plot",
        type=Path,
        metavar="FILE",
        help="The comparison is also drawn, into this PNG, SVG or PDF file.",
    )
    add_class_flag(parser)


def _add_estimate(commands: Any) -> None:
    parser = commands.add_parser(
        "estimate", help="rank saved agents by a dataset, with no environment"
    )
    add, gamma = parser.add_argument, facts()["gamma"]
    add("source", metavar="DATASET", help="a file, or a Minari folder or id")
    add(
        "paths",
        type=Path,
        nargs="+",
        metavar="RUN",
        help="run folders, folders of seeds or checkpoints",
    )
    add("--best", action="store_true", help="Each run's best checkpoint is used, not its latest.")
    add(
        "--gamma",
        type=parsed(FRACTION),
        metavar="X",
        help=f"Rewards are discounted by this factor for each step. [the runs' own, or {gamma}]",
    )
    add(
        "--steps",
        type=parsed(count(1)),
        metavar="N",
        help="Each fit takes this many updates. [200 / (1 − gamma)]",
    )
    add(
        "--hidden",
        type=parsed(SIZES),
        default=(64, 64),
        metavar="N,N",
        help="The fit's critics have hidden layers of these sizes. [64,64]",
    )
    add(
        "--seed",
        type=parsed(count(0)),
        default=0,
        metavar="S",
        help="This is the seed of each fit. [0]",
    )
    add("--json", action="store_true", help="The ranking is printed as JSON.")
    add_class_flag(parser)
    datasets.add_flags(parser)


def _add_plot(commands: Any) -> None:
    parser = commands.add_parser("plot", help="draw learning curves, with a band over seeds")
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="DIR", help="a run folder, or a folder of those")
    add(
        "--x",
        choices=("steps", "seconds"),
        default="steps",
        help="The horizontal axis shows this. [steps]",
    )
    add(
        "--metric",
        action="append",
        default=[],
        help="This column of metrics.csv is drawn; the flag may be repeated.",
    )
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="The plot goes to this PNG, SVG or PDF file. [curves.png, in a single DIR]",
    )
