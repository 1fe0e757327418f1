"""`fastrl estimate DATASET RUN...`: ranks saved policies by a dataset alone."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

from fastrl.agent.estimation import GAMMA, Estimate, estimate, logged_returns
from fastrl.agent.logged_actions import LoggedActions
from fastrl.cli import datasets
from fastrl.cli.parsing.datasets import given
from fastrl.cli.saved import loaded
from fastrl.cli.terminal import show
from fastrl.data.dataset import Dataset
from fastrl.runs.seed_folders import runs_in
from fastrl.runs.tables import aligned

_LOGGED = "the logged policy"


def estimate_command(arguments: argparse.Namespace) -> None:
    paths = [run for path in arguments.paths for run in runs_in(path)]
    agents = {str(path): loaded(path, arguments.best and not path.is_file()) for path in paths}
    data = _dataset(arguments, list(agents.values()))
    for name, agent in agents.items():
        try:
            LoggedActions(agent, data)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    gamma = _gamma(agents) if arguments.gamma is None else arguments.gamma
    common = {name: getattr(arguments, name) for name in ("steps", "seed", "hidden")}
    progress = False if arguments.json else None
    found = {
        name: estimate(actor, data, gamma=gamma, progress=progress, **common)
        for name, actor in {_LOGGED: None, **agents}.items()
    }
    ranking = sorted(found, key=lambda name: (found[name].leaves_data, -found[name].value))
    earned = float(logged_returns(data, gamma).mean())
    if arguments.json:
        runs = [{"name": x, **_plain(found[x])} for x in ranking if x != _LOGGED]
        logged = {**_plain(found[_LOGGED]), "discounted_return": earned}
        print(json.dumps({"gamma": gamma, "logged": logged, "runs": runs}))
    else:
        _show({name: found[name] for name in ranking}, data, gamma, earned)


def _dataset(arguments: argparse.Namespace, agents: list[Any]) -> Dataset:
    """Loads the dataset as any run that learned from it did, but for what the flags say."""
    flags, file, earlier = given(arguments), Path(arguments.source).resolve(), {}
    for source in (agent._source for agent in agents):
        if (origin := getattr(source, "origin", None)) and Path(origin["source"]) == file:
            earlier = {**origin["arguments"], "observation_space": source.spaces[0]}
            earlier |= {} if source.inferred_actions else {"action_space": source.spaces[1]}
            break
    return datasets.loaded(arguments.source, earlier | flags)


def _gamma(agents: dict[str, Any]) -> float:
    each = {x.config.gamma: name for name, x in agents.items() if hasattr(x.config, "gamma")}
    if len(each) > 1:
        found = " and ".join(f"{name} with {gamma:g}" for gamma, name in list(each.items())[:2])
        raise ValueError(f"the runs learned with different discounts, {found}: give one --gamma")
    return next(iter(each), GAMMA)


def _plain(found: Estimate) -> dict[str, Any]:
    numbers = {name: x if math.isfinite(x) else None for name, x in vars(found).items()}
    return {**numbers, "leaves_data": found.leaves_data}


def _show(ranked: dict[str, Estimate], data: Dataset, gamma: float, earned: float) -> None:
    rows = [("Policy", "Estimate", "95% interval", "Support", "")]
    for name, x in ranked.items():
        support = "" if name == _LOGGED else f"{x.support:.0%}"
        flag = "leaves the data" * x.leaves_data
        rows.append((name, f"{x.value:.4g}", f"{x.low:.4g} to {x.high:.4g}", support, flag))
    show(f"Discounted returns at gamma {gamma:g}, from {len(data):,} transitions\n")
    show("\n".join(aligned(rows)))
    show(f"\nThe logged episodes' own discounted return is {earned:.4g}.")
    if ranked[_LOGGED].value != earned:
        show("The table adds what would have come after their time limits, for every policy.")
    if any(x.leaves_data for x in ranked.values()):
        show("A policy that leaves the data is ranked last, since its estimate is a guess.")
