"""Describes algorithms for the parser, from their classes, and makes the text of stock.json."""

import json
from typing import Any

from fastrl._extension import __version__
from fastrl.agent.estimation import GAMMA
from fastrl.agent.off_policy import OffPolicyAgent
from fastrl.agent.offline import OfflineAgent
from fastrl.algorithms.registry import ALGORITHMS
from fastrl.cli.parsing.stock import Description
from fastrl.config.base import options_of
from fastrl.engine.choice import ENGINES
from fastrl.runs.evaluation import EVALUATION_SEED
from fastrl.search.confirmation import BEST_CONFIG
from fastrl.search.saved_runs import EPISODES


def describe(algorithm: Any) -> Description:
    defaults = algorithm.config_type()
    return Description(
        summary=str(algorithm.__doc__ or "").partition("\n")[0],
        offline=issubclass(algorithm, OfflineAgent),
        off_policy=issubclass(algorithm, OffPolicyAgent),
        options={
            name: (kind, f"{meaning} [{str(getattr(defaults, name)).lower()}]")
            for name, (kind, meaning) in options_of(algorithm.config_type).items()
        },
    )


def _plain(described: Description) -> dict[str, Any]:
    options = {f"{name} {kind.shown}": text for name, (kind, text) in described.options.items()}
    return {**vars(described), "options": options}


def stock_json() -> str:
    """The text that parsing/stock.json must have."""
    facts = {
        "written_by": "python tests/cli/test_stock.py",
        "version": __version__,
        "engines": ENGINES,
        "gamma": GAMMA,
        "evaluation_seed": EVALUATION_SEED,
        "compared_episodes": EPISODES,
        "best_config": BEST_CONFIG,
        "algorithms": {name: _plain(describe(each)) for name, each in ALGORITHMS.items()},
    }
    return json.dumps(facts, indent=2, ensure_ascii=False) + "\n"
