"""The settings of a training run, which are flags and also keys of a TOML file."""

from typing import Any

from fastrl.cli.parsing.stock import facts
from fastrl.config.options import FLAG, Kind, choice, count


def check_text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text, got {value!r}")
    return value


def _parse_seeds(text: str) -> list[int]:
    spans = [part.partition("-") for part in text.split(",")]
    ranges = [range(int(first), int(last if dash else first) + 1) for first, dash, last in spans]
    if not all(0 < len(each) <= 10_000 for each in ranges):
        raise ValueError(text)
    return [seed for each in ranges for seed in each]


def _check_seeds(name: str, value: Any) -> list[int]:
    seeds = _parse_seeds(value) if isinstance(value, str) else value
    if not isinstance(seeds, list) or not seeds:
        raise TypeError(f"{name} must be a list of seeds, got {value!r}")
    return sorted({count(0).check(f"each of {name}", seed) for seed in seeds})


def _check_preset(name: str, value: Any) -> Any:
    return value if isinstance(value, str) else FLAG.check(name, value)


def _parse_preset(text: str) -> Any:
    try:
        return FLAG.parse(text)
    except ValueError:
        return text


def text(shown: str) -> Kind:
    return Kind(check_text, str, shown)


SETTINGS = {
    "steps": (
        count(0),
        "The run takes this many transitions, or offline updates. [the preset's, or 100000]",
    ),
    "seed": (count(0), "All of the run's randomness follows from this seed. [0]"),
    "seeds": (
        Kind(_check_seeds, _parse_seeds, "0-4"),
        "These seeds run side by side, and their scores are summed up.",
    ),
    "jobs": (count(1), "This many seeds run at once. [one a core]"),
    "out": (text("DIR"), "The run is kept in this folder. [a new one under runs/]"),
    "engine": (choice(*facts()["engines"]), "This engine trains the agent. [auto]"),
    "device": (text("DEVICE"), "This device holds the networks. [cpu, or a simulator's own]"),
    "init_from": (text("DIR"), "The agent starts from that run's weights and normalisers."),
    "eval_env": (
        text("SOURCE"),
        "The agent is evaluated in this environment. [online, another like the source]",
    ),
    "eval_every": (
        count(1),
        "The agent is evaluated once in this many steps. [a tenth of the steps]",
    ),
    "eval_episodes": (
        count(0),
        "Each evaluation plays this many episodes; 0 turns evaluation off. [10]",
    ),
    "eval_max_episode_steps": (
        count(1),
        "An evaluation's episodes are cut after this many steps. [the time limit]",
    ),
    "save_every": (
        count(1),
        "A checkpoint is saved once in this many steps. [about once a minute]",
    ),
    "best_by": (
        text("KEY"),
        "The best checkpoint is chosen by return, by estimate (offline), or by one of "
        "--info-keys; --best-by=-KEY takes the lowest.",
    ),
    "estimate_steps": (
        count(1),
        "Each fit for --best-by estimate takes this many updates. [200 / (1 − gamma)]",
    ),
    "add_dataset": (
        text("DATASET"),
        "An off-policy agent also learns from this dataset; see --dataset-share.",
    ),
    "tensorboard": (FLAG, "The metrics are also written for TensorBoard."),
    "preset": (
        Kind(_check_preset, _parse_preset, "true|false|NAME"),
        "The run starts from the source's preset, if any, or from one such as rsl_rl. [true]",
    ),
}
