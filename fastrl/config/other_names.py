"""Answers to the names that Stable-Baselines3 gives its options."""

from collections.abc import Collection

from fastrl._suggestions import suggestion

# Of several options of ours, an algorithm has at most one, or else the first is meant.
_OURS = {
    "learning_rate": "lr",
    "n_steps": "rollout_steps",
    "n_epochs": "epochs",
    "vf_coef": "value_coef",
    "ent_coef": "entropy_coef temperature",
    "clip_range_vf": "value_clip",
    "target_kl": "stop_kl max_kl",
    "buffer_size": "capacity",
    "learning_starts": "warmup_steps",
    "train_freq": "update_every",
    "target_update_interval": "target_every",
    "exploration_final_eps": "epsilon",
    "exploration_fraction": "exploration_steps",
    "action_noise": "exploration_std",
    "target_policy_noise": "target_std",
    "cg_max_steps": "cg_steps",
    "n_critic_updates": "critic_epochs",
    "net_arch": "hidden",
    "activation_fn": "activation",
    "ortho_init": "orthogonal_init",
    "log_std_init": "initial_std",
    "total_timesteps": "steps",
}
_ELSEWHERE = {
    "policy_kwargs": "give hidden, critic_hidden and activation, or networks of your own",
    "tensorboard_log": "give learn an out folder and tensorboard=True",
    "verbose": "learn takes progress=True or False",
}


def answer(name: str, known: Collection[str]) -> str:
    """Returns the end of a message about an unknown option. Flags are answered with flags."""
    flag = name.startswith("--")
    theirs = name.removeprefix("--").replace("-", "_")
    ours = [f"--{x.replace('_', '-')}" if flag else x for x in _OURS.get(theirs, "").split()]
    if theirs in ("memory", "memory_size", "sequence_steps"):
        return "only PPO, A2C and TRPO can have memory; for this algorithm, stack frames"
    if theirs == "workers":
        return "only PPO, A2C and TRPO collect in workers"
    if theirs == "n_steps" and (steps := "--n-step" if flag else "n_step") in known:
        ours = [steps]  # off-policy, it means the length of a return
    if theirs == "learning_rate" and ("--max-kl" if flag else "max_kl") in known:
        ours = ["--critic-lr" if flag else "critic_lr"]  # TRPO's policy has no rate
    if found := next((x for x in ours if x in known), None):
        return f"that is Stable-Baselines3's name, and fastrl's is {found!r}"
    if ours or theirs in _ELSEWHERE:
        advice = _ELSEWHERE.get(theirs, "this algorithm has no such option")
        return f"that is Stable-Baselines3's name; in fastrl, {advice}"
    return suggestion(name, known)
