"""`fastrl check SOURCE`"""

import argparse
import warnings
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from fastrl._arguments import integer
from fastrl.algorithms.ppo import PPO
from fastrl.cli.terminal import show
from fastrl.collect.history import replays_episodes
from fastrl.config.options import KEYWORDS
from fastrl.envs.compiled import has_compiled_version
from fastrl.envs.diagnosis import findings, gymnasium_findings, trial
from fastrl.envs.env_state import offers_state
from fastrl.envs.sources import open_environments


def check_command(arguments: argparse.Namespace) -> None:
    source, kwargs = arguments.source, KEYWORDS.check("--env-kwargs", arguments.env_kwargs)
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="gymnasium")  # the findings say the same
        warnings.filterwarnings("ignore", ".* gave a mask that is ignored")

        def opened() -> Any:
            return stack.enter_context(closing(open_environments(source, 1, kwargs)))

        def make() -> Any:
            return opened().parts[0]

        envs = opened()
        agent = PPO(envs.spaces)
        show(f"Observations  {' '.join(str(envs.spaces[0]).split())}")
        show(f"Actions       {' '.join(str(envs.spaces[1]).split())}")
        show(f"Engine        {agent.engine} ({agent.engine_reason})")
        problems = gymnasium_findings(make)
        try:
            run = trial(envs.parts[0], integer("--steps", arguments.steps, 1), 0)
            problems += findings(make, envs.spaces, run)
        except Exception:
            for problem in problems:
                show(f"Problem: {problem}")
            raise
    lengths = f", of {np.mean(run.lengths):.0f} steps on average" if run.lengths else ""
    compiled = has_compiled_version(source) and not kwargs
    hint = "; training uses a compiled version, which costs less" * compiled
    restorable = replays_episodes(envs.parts[0]) or offers_state(envs.parts[0])
    show(f"Episodes      {len(run.lengths):,} in {len(run.rewards):,} random steps{lengths}")
    if run.masks:
        share = 1 - np.mean(run.masks)
        show(f"Masks         from {run.mask_source}, forbidding {share:.0%} of the choices")
    show(f"Cost          {run.seconds_a_step * 1e6:,.1f} µs a step{hint}")
    resuming = "begins new episodes: it has no state_dict"
    if restorable:
        resuming = "goes on in mid-episode, or warns if its last steps don't replay the same"
    show(f"Resuming      {resuming}")
    show("\n".join(f"Problem: {problem}" for problem in problems) or "No problems found")
