"""One training run, from its settings."""

import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from fastrl.agent.off_policy import OffPolicyAgent
from fastrl.agent.offline import OfflineAgent
from fastrl.algorithms.registry import ALGORITHMS, preset, tuned_for
from fastrl.cli import algorithms
from fastrl.cli.datasets import loaded
from fastrl.cli.resuming import resumed
from fastrl.cli.saved import report
from fastrl.cli.terminal import show
from fastrl.runs.evaluation import EVALUATION_SEED, Evaluator
from fastrl.training.plan import LIMIT_NAME
from fastrl.training.ranks import launched

_STEPS = 100_000


def run(settings: Mapping[str, Any], resuming: bool) -> list[float] | None:
    """Trains one run, and returns the returns of its final evaluation, if there is one."""
    kind, source = algorithms.known()[settings["algorithm"]], settings.get("source")
    offline = issubclass(kind, OfflineAgent)
    if "add_dataset" in settings and not issubclass(kind, OffPolicyAgent):
        raise ValueError(f"--add-dataset is for off-policy algorithms, not for {kind.__name__}")
    if settings["dataset"] and not offline and "add_dataset" not in settings:
        unless = " without --add-dataset" * issubclass(kind, OffPolicyAgent)
        raise ValueError(f"[dataset] has no meaning for {kind.__name__}{unless}")
    config, steps = preset_for(kind, settings.get("preset", True), source or "")
    steps = settings.get("steps", steps)
    keywords = {x: settings[x] for x in ("engine", "device") if x in settings}
    keywords |= {"distributed": True} if launched() else {}

    def opened() -> Any:
        if not offline:
            return source
        data = loaded(str(source), {"env": settings.get("eval_env"), **settings["dataset"]})
        show(data.report)
        return data

    if resuming:
        agent = resumed(settings, keywords, opened)
        start = f"going on from step {agent.steps:,}"
    else:
        keywords |= {"seed": settings.get("seed", 0), "init_from": settings.get("init_from")}
        agent = kind(opened(), config, **keywords, **settings["options"])
        start = f"starting from {'the defaults' if config is None else 'its preset'}"
        start += f" and the weights of {settings['init_from']}" if "init_from" in settings else ""
    agent._launched_as = algorithms.named()
    with closing(agent):
        if "add_dataset" in settings and not resuming:  # a checkpoint holds its rows
            _add_dataset(agent, settings)
        backend = "" if offline else f" ({agent.env_backend} environment)"
        show(f"{kind.__name__} on {source or 'its dataset'}{backend}, {start}")
        show(f"Engine: {agent.engine} ({agent.engine_reason})")
        if isinstance(agent, OffPolicyAgent):
            show(f"Updates for each transition: {agent.updates_per_step:.3g}")
        evaluation = _evaluation(settings, offline, steps)
        _learn(agent, steps, settings, evaluation)
    if "eval_episodes" not in evaluation or (agent._ranks and not agent._ranks.leads):
        return None
    episodes, limit = evaluation["eval_episodes"], evaluation["eval_max_episode_steps"]
    keys = getattr(agent.config, "info_keys", ())
    evaluator = Evaluator(episodes, EVALUATION_SEED, limit, LIMIT_NAME, info_keys=keys)
    result = report(
        agent, settings.get("eval_env", source), evaluator, None, settings.get("progress")
    )
    return list(result.returns)


def preset_for(kind: Any, wanted: bool | str, source: str) -> tuple[Any, int]:
    """Returns a preset's config, or None, and its steps. True means the source's own, if any."""
    builtin, named = issubclass(kind, tuple(ALGORITHMS.values())), isinstance(wanted, str)
    if named and not builtin:
        raise ValueError(f"{kind.__name__} has no presets")
    if named:
        preset(kind._name, str(wanted))  # which raises for an unknown name
    tuned = tuned_for(kind._name, str(wanted) if named else source) if wanted and builtin else None
    if tuned is None:
        return None, _STEPS
    options = {name: x for name, x in tuned.items() if name != "steps"}
    return kind.config_type._from_plain(options, {}), tuned.get("steps", _STEPS)


def _add_dataset(agent: Any, settings: Mapping[str, Any]) -> None:
    spaces = {"observation_space": agent.observation_space, "action_space": agent.action_space}
    env = {"env": settings["source"], "env_kwargs": agent.config.env_kwargs}
    data = loaded(settings["add_dataset"], {**spaces, **env, **settings["dataset"]})
    show(data.report)
    agent.add_dataset(data)


def _evaluation(settings: Mapping[str, Any], offline: bool, steps: int) -> dict[str, Any]:
    episodes = settings.get("eval_episodes", 10)
    every = settings.get("eval_every", max(steps // 10, 1))
    estimating = {"eval_every": every} if offline and settings.get("best_by") == "estimate" else {}
    if offline and "eval_env" not in settings:
        idle = {"eval_every", "eval_max_episode_steps"} - estimating.keys()
        if settings.keys() & idle or episodes not in (0, 10):
            raise ValueError("an offline run evaluates only with --eval-env or --best-by estimate")
        return estimating
    if not episodes:
        return estimating
    given = {name: settings.get(name) for name in ("eval_env", "eval_max_episode_steps")}
    return {**given, "eval_every": every, "eval_episodes": episodes}


def _learn(
    agent: Any, steps: int, settings: Mapping[str, Any], evaluation: Mapping[str, Any]
) -> None:
    out, first, started = settings["out"], agent.steps, time.perf_counter()
    if first and first >= steps and not agent._unreported:
        show(f"The run has had its {steps:,} steps; --steps takes a larger total")
        return

    def tell_clipping(stats: Any) -> None:
        if stats.iteration == 1 and hasattr(stats, "obs_clipped"):
            show(f"The normaliser clips {stats.obs_clipped:.1%} of the first observations")

    logging = {
        x: settings[x]
        for x in ("save_every", "best_by", "estimate_steps", "tensorboard")
        if x in settings
    }
    callback = tell_clipping if "init_from" in settings else None
    try:
        agent.learn(
            max(steps - first, 0),
            out=out,
            callback=callback,
            progress=settings.get("progress"),
            **evaluation,
            **logging,
        )
    except (KeyboardInterrupt, SystemExit):
        if (saved := agent._own_files.steps_in(out)) is not None:
            show(f"Saved at step {saved:,}; to go on: fastrl resume {out}")
        raise
    seconds = time.perf_counter() - started
    show(f"Trained for {agent.steps - first:,} steps in {seconds:.1f} s, and saved to {out}")
