"""The package's names, with each algorithm's options.

tests/test_editor_stub.py writes this file.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from fastrl import authoring, conformance, ops
from fastrl._extension import __version__
from fastrl.agent.acting import Sample
from fastrl.agent.base import Agent
from fastrl.agent.batch import Batch
from fastrl.agent.estimation import Estimate, estimate
from fastrl.agent.explanation import explain
from fastrl.algorithms.a2c import A2C as _A2C
from fastrl.algorithms.a2c import A2CConfig, A2CStats
from fastrl.algorithms.bc import BC as _BC
from fastrl.algorithms.bc import BCConfig, BCStats
from fastrl.algorithms.bcq import BCQ as _BCQ
from fastrl.algorithms.bcq import BCQConfig, BCQStats
from fastrl.algorithms.cql import CQL as _CQL
from fastrl.algorithms.cql import CQLConfig, CQLStats
from fastrl.algorithms.dqn import DQN as _DQN
from fastrl.algorithms.dqn import DQNConfig, DQNStats
from fastrl.algorithms.iql import IQL as _IQL
from fastrl.algorithms.iql import IQLConfig, IQLStats
from fastrl.algorithms.ppo import PPO as _PPO
from fastrl.algorithms.ppo import PPOConfig, PPOStats
from fastrl.algorithms.rebrac import ReBRAC as _ReBRAC
from fastrl.algorithms.rebrac import ReBRACConfig, ReBRACStats
from fastrl.algorithms.registry import load, preset
from fastrl.algorithms.sac import SAC as _SAC
from fastrl.algorithms.sac import SACConfig, SACStats
from fastrl.algorithms.td3 import TD3 as _TD3
from fastrl.algorithms.td3 import TD3Config, TD3Stats
from fastrl.algorithms.td3bc import TD3BC as _TD3BC
from fastrl.algorithms.td3bc import TD3BCConfig, TD3BCStats
from fastrl.algorithms.trpo import TRPO as _TRPO
from fastrl.algorithms.trpo import TRPOConfig, TRPOStats
from fastrl.buffers.replay import ReplayBuffer
from fastrl.buffers.replay_batch import ReplayBatch
from fastrl.buffers.ring import RingBuffer
from fastrl.collect.rollout import Rollout
from fastrl.config.schedules import Schedule
from fastrl.config.shared import Activation, OptimizerChoice
from fastrl.data.dataset import Dataset
from fastrl.data.loading import load_dataset
from fastrl.data.recording import record_dataset
from fastrl.envs.compiled import CompiledEnv, get_include
from fastrl.runs.comparison import Comparison
from fastrl.runs.evaluation import Evaluation, evaluate
from fastrl.search.comparing import compare
from fastrl.search.tuning import Tuning, tune
from fastrl.training.stats import Stats

__all__ = [
    "A2C",
    "BC",
    "BCQ",
    "CQL",
    "DQN",
    "IQL",
    "PPO",
    "SAC",
    "TD3",
    "TD3BC",
    "TRPO",
    "A2CConfig",
    "A2CStats",
    "Agent",
    "BCConfig",
    "BCQConfig",
    "BCQStats",
    "BCStats",
    "Batch",
    "CQLConfig",
    "CQLStats",
    "Comparison",
    "CompiledEnv",
    "DQNConfig",
    "DQNStats",
    "Dataset",
    "Estimate",
    "Evaluation",
    "IQLConfig",
    "IQLStats",
    "PPOConfig",
    "PPOStats",
    "ReBRAC",
    "ReBRACConfig",
    "ReBRACStats",
    "ReplayBatch",
    "ReplayBuffer",
    "RingBuffer",
    "Rollout",
    "SACConfig",
    "SACStats",
    "Sample",
    "Stats",
    "TD3BCConfig",
    "TD3BCStats",
    "TD3Config",
    "TD3Stats",
    "TRPOConfig",
    "TRPOStats",
    "Tuning",
    "__version__",
    "authoring",
    "compare",
    "conformance",
    "estimate",
    "evaluate",
    "explain",
    "get_include",
    "load",
    "load_dataset",
    "ops",
    "preset",
    "record_dataset",
    "tune",
]

class PPO(_PPO):
    def __init__(
        self,
        source: Any,
        config: PPOConfig | None = None,
        *,
        seed: int | None = None,
        device: torch.device | str | None = None,
        engine: Literal["auto", "native", "graph", "torch"] = "auto",
        init_from: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        policy: torch.nn.Module | None = None,
        critic: torch.nn.Module | None = None,
        modules: Mapping[str, torch.nn.Module] | None = None,
        n_envs: int = 1,
        rollout_steps: int = 2048,
        env_kwargs: Mapping[str, Any] = {},
        env_backend: Literal["auto", "gymnasium", "compiled"] = "auto",
        preprocessing: Literal["atari"] | None = None,
        info_keys: tuple[str, ...] = (),
        hidden: tuple[int, ...] = (64, 64),
        critic_hidden: tuple[int, ...] | None = None,
        activation: Activation = "tanh",
        layer_norm: bool = False,
        critic_layer_norm: bool | None = None,
        cnn: Literal["auto", "nature", "images"] = "auto",
        optimizer: OptimizerChoice = "adam",
        lr: float = 0.0003,
        weight_decay: float | None = None,
        lr_schedule: Schedule = "constant",
        schedules: Mapping[str, Schedule] = {},
        schedule_steps: int | None = None,
        normalize_obs: bool = True,
        obs_clip: float | None = 5.0,
        flatten_obs: bool = True,
        policy_obs: tuple[str, ...] | None = None,
        critic_obs: tuple[str, ...] | None = None,
        precision: Literal["float32", "tf32", "bfloat16"] = "float32",
        use_masks: bool = True,
        step_info_keys: tuple[str, ...] = (),
        workers: int | None = None,
        average_gradients: bool | None = None,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        memory: Literal["gru", "lstm"] | None = None,
        memory_size: int = 64,
        sequence_steps: int = 16,
        orthogonal_init: bool = True,
        initial_std: float = 1.0,
        state_dependent_std: bool = False,
        critic_lr: float | None = None,
        critic_lr_schedule: Schedule | None = None,
        value_loss: Literal["mse", "huber"] | Callable[[Tensor, Tensor], Tensor] = "mse",
        normalize_reward: bool = True,
        normalize_advantage: Literal["rollout", "batch"] | None = "rollout",
        scale_actions: bool = True,
        action_bound: Literal["clip", "tanh"] | None = "clip",
        chunk_size: int = 4096,
        entropy_coef: float = 0.0,
        value_coef: float = 0.5,
        max_grad_norm: float | None = 0.5,
        shared_trunk: bool = False,
        kl_target: float = 0.01,
        epochs: int = 10,
        batch_size: int | None = 64,
        minibatches: int | None = None,
        objective: Literal["clip", "kl"] = "clip",
        clip_range: float = 0.2,
        kl_coef: float = 0.5,
        kl_band: float = 1.5,
        kl_factor: float = 2.0,
        value_clip: float | None = None,
        stop_kl: float | None = None,
        recompute_advantage: bool = False,
    ) -> None:
        """Proximal policy optimisation, which takes several epochs of small steps on each rollout.

        Args:
            source: Offline, a Dataset. Online: a gymnasium id, "module:factory", an Env, a function
                that makes one, a VectorEnv, a simulator with rsl_rl's interface, a compiled
                library's path, or (observation_space, action_space) if you collect your own data.
            config: The algorithm's options. None takes its defaults.
            seed: The seed of all of the agent's randomness. None draws one.
            device: None is a simulator's own, and otherwise the CPU. Under torchrun, "cuda" is the
                rank's own card.
            engine: "auto" is native on the CPU and the graph engine on CUDA, where those serve.
            init_from: A checkpoint or a run folder, whose weights and normalisers start this run.
                It may be another algorithm's, if this one can act as its policy does.
            distributed: Under torchrun, all ranks train this agent together.
            **options: Values that override the config's fields, and your own networks. Among
                them, `modules` is a dict of more networks for your loss to train.
            n_envs: This many environments are stepped side by side. Default: 1.
            rollout_steps: Each environment takes this many steps in an iteration. Default:
                2048.
            env_kwargs: These keyword arguments are passed to gymnasium.make, or to the factory.
                Default: {}.
            env_backend: One of auto, gymnasium, compiled. This implementation of an id is used;
                auto takes a compiled one where it can. Default: 'auto'.
            preprocessing: One of atari, none. These standard wrappers are put around the game
                that an id names. Default: None.
            info_keys: These entries of each episode's last info are reported in the stats.
                Default: ().
            hidden: The default networks have hidden layers of these sizes. Default: (64, 64).
            critic_hidden: A default critic has hidden layers of these sizes; none uses hidden.
                Default: None.
            activation: One of tanh, relu, elu, silu, gelu, mish. The default networks use this
                activation function. Default: 'tanh'.
            layer_norm: The default networks have a LayerNorm before each activation. Default:
                False.
            critic_layer_norm: A default critic has a LayerNorm before each activation; none
                follows layer_norm. Default: None.
            cnn: One of auto, nature, images. Convolutions go by the size (auto), are DQN's
                (nature), or skip boards (images). Default: 'auto'.
            optimizer: One of adam, adamw, rmsprop. This optimizer trains the networks; it may
                be a function of their parameters. Default: 'adam'.
            lr: The optimizers take their steps with this learning rate. Default: 0.0003.
            weight_decay: The optimizer uses this weight decay; none keeps its own: 0.01 for
                adamw, or else 0. Default: None.
            lr_schedule: One of constant, linear, cosine, adaptive. The learning rate follows
                this schedule, or a function from progress to a factor. Default: 'constant'.
            schedules: Each real-valued option that is named here follows the schedule given for
                it. Default: {}.
            schedule_steps: The schedules span this many steps; none spans the first call of
                learn. Default: None.
            normalize_obs: Box observations are standardised by their running mean and variance.
                Default: True.
            obs_clip: Standardised observations are clipped to this size; none turns clipping
                off. Default: 5.0.
            flatten_obs: Your modules get a Dict or Tuple observation as one tensor. Default:
                True.
            policy_obs: The policy sees only these keys of a Dict observation; none shows it
                all. Default: None.
            critic_obs: A critic sees only these keys of a Dict observation; none shows it all.
                Default: None.
            precision: One of float32, tf32, bfloat16. The networks' products have this
                precision on a GPU; weights and losses stay float32. Default: 'float32'.
            use_masks: The agent follows the action masks of the environment or the data.
                Default: True.
            step_info_keys: These entries of each step's info are passed on to rollouts and
                losses. Default: ().
            workers: This many processes share the environments and collect; none uses only this
                one. Default: None.
            average_gradients: Ranks average gradients instead of gathering rollouts; none
                chooses by the sizes. Default: None.
            gamma: Future rewards are discounted by this factor for each step. Default: 0.99.
            gae_lambda: GAE estimates advantages with this lambda: 1 is Monte Carlo, and 0 is
                one-step TD. Default: 0.95.
            memory: One of gru, lstm, none. Each default network gets this recurrent cell in
                front of its hidden layers. Default: None.
            memory_size: The recurrent cell has this many units. Default: 64.
            sequence_steps: With memory, a gradient goes back in time by at most this many
                steps. Default: 16.
            orthogonal_init: The default networks' dense layers start orthogonal; false starts
                them as torch does. Default: True.
            initial_std: The Gaussian policy starts with this standard deviation. Default: 1.0.
            state_dependent_std: The policy's network gives the standard deviation as well as
                the mean. Default: False.
            critic_lr: The critic gets its own optimizer with this learning rate; none uses lr.
                Default: None.
            critic_lr_schedule: One of constant, linear, cosine, adaptive, none. The critic's
                learning rate follows this schedule; none follows lr_schedule. Default: None.
            value_loss: One of mse, huber. The critic minimises this loss, which may be a
                function of (prediction, target). Default: 'mse'.
            normalize_reward: Rewards are divided by the running standard deviation of the
                discounted return. Default: True.
            normalize_advantage: One of rollout, batch, none. Advantages are standardised over
                the whole rollout, each minibatch, or not at all. Default: 'rollout'.
            scale_actions: The policy's range from -1 to 1 is mapped to the bounds of a Box
                action space. Default: True.
            action_bound: One of clip, tanh, none. This function brings a drawn action within
                its bounds; none leaves it as drawn. Default: 'clip'.
            chunk_size: A forward pass takes at most this many rows, which bounds the memory
                that it needs. Default: 4096.
            entropy_coef: The entropy bonus has this weight in the loss; a positive one
                encourages exploring. Default: 0.0.
            value_coef: The value loss has this weight in the total loss. Default: 0.5.
            max_grad_norm: Each optimizer's gradient is clipped to this norm; none turns
                clipping off. Default: 0.5.
            shared_trunk: The default policy and critic share their hidden layers. Default:
                False.
            kl_target: An adaptive learning rate, or PPO's KL penalty, aims at this KL
                divergence. Default: 0.01.
            epochs: Each update makes this many passes over its rollout. Default: 10.
            batch_size: Each minibatch has this many rows; none uses the whole rollout. Default:
                64.
            minibatches: Each epoch is cut into this many minibatches, and batch_size is then
                unused. Default: None.
            objective: One of clip, kl. The loss either clips the probability ratio or penalises
                the KL divergence. Default: 'clip'.
            clip_range: The probability ratio is clipped at this distance from 1. Default: 0.2.
            kl_coef: The KL penalty has this weight at the start. Default: 0.5.
            kl_band: The KL penalty's weight stays as it is while the KL is within this factor
                of kl_target. Default: 1.5.
            kl_factor: The KL penalty's weight changes by this factor when the KL is outside
                kl_band. Default: 2.0.
            value_clip: The value loss gains nothing once a value has moved this far from its
                old one. Default: None.
            stop_kl: The epochs end at the first minibatch whose KL divergence is above this.
                Default: None.
            recompute_advantage: Advantages are estimated again before each epoch. Default:
                False.
        """

class TRPO(_TRPO):
    def __init__(
        self,
        source: Any,
        config: TRPOConfig | None = None,
        *,
        seed: int | None = None,
        device: torch.device | str | None = None,
        engine: Literal["auto", "native", "graph", "torch"] = "auto",
        init_from: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        policy: torch.nn.Module | None = None,
        critic: torch.nn.Module | None = None,
        modules: Mapping[str, torch.nn.Module] | None = None,
        n_envs: int = 1,
        rollout_steps: int = 2048,
        env_kwargs: Mapping[str, Any] = {},
        env_backend: Literal["auto", "gymnasium", "compiled"] = "auto",
        preprocessing: Literal["atari"] | None = None,
        info_keys: tuple[str, ...] = (),
        hidden: tuple[int, ...] = (64, 64),
        critic_hidden: tuple[int, ...] | None = None,
        activation: Activation = "tanh",
        layer_norm: bool = False,
        critic_layer_norm: bool | None = None,
        cnn: Literal["auto", "nature", "images"] = "auto",
        optimizer: OptimizerChoice = "adam",
        lr: float = 0.0003,
        weight_decay: float | None = None,
        lr_schedule: Schedule = "constant",
        schedules: Mapping[str, Schedule] = {},
        schedule_steps: int | None = None,
        normalize_obs: bool = True,
        obs_clip: float | None = 5.0,
        flatten_obs: bool = True,
        policy_obs: tuple[str, ...] | None = None,
        critic_obs: tuple[str, ...] | None = None,
        precision: Literal["float32", "tf32", "bfloat16"] = "float32",
        use_masks: bool = True,
        step_info_keys: tuple[str, ...] = (),
        workers: int | None = None,
        average_gradients: bool | None = None,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        memory: Literal["gru", "lstm"] | None = None,
        memory_size: int = 64,
        sequence_steps: int = 16,
        orthogonal_init: bool = True,
        initial_std: float = 1.0,
        state_dependent_std: bool = False,
        critic_lr: float | None = 0.001,
        critic_lr_schedule: Schedule | None = None,
        value_loss: Literal["mse", "huber"] | Callable[[Tensor, Tensor], Tensor] = "mse",
        normalize_reward: bool = True,
        normalize_advantage: Literal["rollout", "batch"] | None = "rollout",
        scale_actions: bool = True,
        action_bound: Literal["clip", "tanh"] | None = "clip",
        chunk_size: int = 4096,
        max_kl: float = 0.01,
        cg_steps: int = 10,
        cg_tolerance: float = 1e-05,
        cg_damping: float = 0.1,
        backtrack_ratio: float = 0.8,
        max_backtracks: int = 10,
        policy_batch_size: int | None = None,
        critic_epochs: int = 5,
        critic_batch_size: int | None = 64,
    ) -> None:
        """Trust region policy optimisation, which takes natural-gradient steps within a KL bound.

        With g the gradient of mean(ratio·A), and F the Fisher matrix, it solves (F +
        damping·I)x = g, scales x until ½xᵀFx = max_kl, and shrinks it until the true KL is
        within max_kl and the surrogate has improved.

        Args:
            source: Offline, a Dataset. Online: a gymnasium id, "module:factory", an Env, a function
                that makes one, a VectorEnv, a simulator with rsl_rl's interface, a compiled
                library's path, or (observation_space, action_space) if you collect your own data.
            config: The algorithm's options. None takes its defaults.
            seed: The seed of all of the agent's randomness. None draws one.
            device: None is a simulator's own, and otherwise the CPU. Under torchrun, "cuda" is the
                rank's own card.
            engine: "auto" is native on the CPU and the graph engine on CUDA, where those serve.
            init_from: A checkpoint or a run folder, whose weights and normalisers start this run.
                It may be another algorithm's, if this one can act as its policy does.
            distributed: Under torchrun, all ranks train this agent together.
            **options: Values that override the config's fields, and your own networks. Among
                them, `modules` is a dict of more networks for your loss to train.
            n_envs: This many environments are stepped side by side. Default: 1.
            rollout_steps: Each environment takes this many steps in an iteration. Default:
                2048.
            env_kwargs: These keyword arguments are passed to gymnasium.make, or to the factory.
                Default: {}.
            env_backend: One of auto, gymnasium, compiled. This implementation of an id is used;
                auto takes a compiled one where it can. Default: 'auto'.
            preprocessing: One of atari, none. These standard wrappers are put around the game
                that an id names. Default: None.
            info_keys: These entries of each episode's last info are reported in the stats.
                Default: ().
            hidden: The default networks have hidden layers of these sizes. Default: (64, 64).
            critic_hidden: A default critic has hidden layers of these sizes; none uses hidden.
                Default: None.
            activation: One of tanh, relu, elu, silu, gelu, mish. The default networks use this
                activation function. Default: 'tanh'.
            layer_norm: The default networks have a LayerNorm before each activation. Default:
                False.
            critic_layer_norm: A default critic has a LayerNorm before each activation; none
                follows layer_norm. Default: None.
            cnn: One of auto, nature, images. Convolutions go by the size (auto), are DQN's
                (nature), or skip boards (images). Default: 'auto'.
            optimizer: One of adam, adamw, rmsprop. This optimizer trains the networks; it may
                be a function of their parameters. Default: 'adam'.
            lr: The optimizers take their steps with this learning rate. Default: 0.0003.
            weight_decay: The optimizer uses this weight decay; none keeps its own: 0.01 for
                adamw, or else 0. Default: None.
            lr_schedule: One of constant, linear, cosine, adaptive. The learning rate follows
                this schedule, or a function from progress to a factor. Default: 'constant'.
            schedules: Each real-valued option that is named here follows the schedule given for
                it. Default: {}.
            schedule_steps: The schedules span this many steps; none spans the first call of
                learn. Default: None.
            normalize_obs: Box observations are standardised by their running mean and variance.
                Default: True.
            obs_clip: Standardised observations are clipped to this size; none turns clipping
                off. Default: 5.0.
            flatten_obs: Your modules get a Dict or Tuple observation as one tensor. Default:
                True.
            policy_obs: The policy sees only these keys of a Dict observation; none shows it
                all. Default: None.
            critic_obs: A critic sees only these keys of a Dict observation; none shows it all.
                Default: None.
            precision: One of float32, tf32, bfloat16. The networks' products have this
                precision on a GPU; weights and losses stay float32. Default: 'float32'.
            use_masks: The agent follows the action masks of the environment or the data.
                Default: True.
            step_info_keys: These entries of each step's info are passed on to rollouts and
                losses. Default: ().
            workers: This many processes share the environments and collect; none uses only this
                one. Default: None.
            average_gradients: Ranks average gradients instead of gathering rollouts; none
                chooses by the sizes. Default: None.
            gamma: Future rewards are discounted by this factor for each step. Default: 0.99.
            gae_lambda: GAE estimates advantages with this lambda: 1 is Monte Carlo, and 0 is
                one-step TD. Default: 0.95.
            memory: One of gru, lstm, none. Each default network gets this recurrent cell in
                front of its hidden layers. Default: None.
            memory_size: The recurrent cell has this many units. Default: 64.
            sequence_steps: With memory, a gradient goes back in time by at most this many
                steps. Default: 16.
            orthogonal_init: The default networks' dense layers start orthogonal; false starts
                them as torch does. Default: True.
            initial_std: The Gaussian policy starts with this standard deviation. Default: 1.0.
            state_dependent_std: The policy's network gives the standard deviation as well as
                the mean. Default: False.
            critic_lr: The critic gets its own optimizer with this learning rate; none uses lr.
                Default: 0.001.
            critic_lr_schedule: One of constant, linear, cosine, adaptive, none. The critic's
                learning rate follows this schedule; none follows lr_schedule. Default: None.
            value_loss: One of mse, huber. The critic minimises this loss, which may be a
                function of (prediction, target). Default: 'mse'.
            normalize_reward: Rewards are divided by the running standard deviation of the
                discounted return. Default: True.
            normalize_advantage: One of rollout, batch, none. Advantages are standardised over
                the whole rollout, each minibatch, or not at all. Default: 'rollout'.
            scale_actions: The policy's range from -1 to 1 is mapped to the bounds of a Box
                action space. Default: True.
            action_bound: One of clip, tanh, none. This function brings a drawn action within
                its bounds; none leaves it as drawn. Default: 'clip'.
            chunk_size: A forward pass takes at most this many rows, which bounds the memory
                that it needs. Default: 4096.
            max_kl: An update may change the policy by at most this mean KL divergence. Default:
                0.01.
            cg_steps: Conjugate gradient takes at most this many steps. Default: 10.
            cg_tolerance: Conjugate gradient stops at this relative residual. Default: 1e-05.
            cg_damping: This number is added to the Fisher matrix's diagonal. Default: 0.1.
            backtrack_ratio: The line search multiplies a rejected step by this factor. Default:
                0.8.
            max_backtracks: The line search shrinks the step at most this many times. Default:
                10.
            policy_batch_size: The gradient and the Fisher matrix use this many random rows;
                none uses all. Default: None.
            critic_epochs: The critic makes this many passes over each rollout. Default: 5.
            critic_batch_size: Each of the critic's minibatches has this many rows; none uses
                the whole rollout. Default: 64.
        """

class A2C(_A2C):
    def __init__(
        self,
        source: Any,
        config: A2CConfig | None = None,
        *,
        seed: int | None = None,
        device: torch.device | str | None = None,
        engine: Literal["auto", "native", "graph", "torch"] = "auto",
        init_from: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        policy: torch.nn.Module | None = None,
        critic: torch.nn.Module | None = None,
        modules: Mapping[str, torch.nn.Module] | None = None,
        n_envs: int = 16,
        rollout_steps: int = 5,
        env_kwargs: Mapping[str, Any] = {},
        env_backend: Literal["auto", "gymnasium", "compiled"] = "auto",
        preprocessing: Literal["atari"] | None = None,
        info_keys: tuple[str, ...] = (),
        hidden: tuple[int, ...] = (64, 64),
        critic_hidden: tuple[int, ...] | None = None,
        activation: Activation = "tanh",
        layer_norm: bool = False,
        critic_layer_norm: bool | None = None,
        cnn: Literal["auto", "nature", "images"] = "auto",
        optimizer: Any = "rmsprop",
        lr: float = 0.0007,
        weight_decay: float | None = None,
        lr_schedule: Schedule = "constant",
        schedules: Mapping[str, Schedule] = {},
        schedule_steps: int | None = None,
        normalize_obs: bool = True,
        obs_clip: float | None = 5.0,
        flatten_obs: bool = True,
        policy_obs: tuple[str, ...] | None = None,
        critic_obs: tuple[str, ...] | None = None,
        precision: Literal["float32", "tf32", "bfloat16"] = "float32",
        use_masks: bool = True,
        step_info_keys: tuple[str, ...] = (),
        workers: int | None = None,
        average_gradients: bool | None = None,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        memory: Literal["gru", "lstm"] | None = None,
        memory_size: int = 64,
        sequence_steps: int = 16,
        orthogonal_init: bool = True,
        initial_std: float = 1.0,
        state_dependent_std: bool = False,
        critic_lr: float | None = None,
        critic_lr_schedule: Schedule | None = None,
        value_loss: Literal["mse", "huber"] | Callable[[Tensor, Tensor], Tensor] = "mse",
        normalize_reward: bool = True,
        normalize_advantage: Literal["rollout", "batch"] | None = None,
        scale_actions: bool = True,
        action_bound: Literal["clip", "tanh"] | None = "clip",
        chunk_size: int = 4096,
        entropy_coef: float = 0.0,
        value_coef: float = 0.5,
        max_grad_norm: float | None = 0.5,
        shared_trunk: bool = False,
        kl_target: float = 0.01,
        policy_steps: int = 1,
        critic_steps: int = 1,
        batch_size: int | None = None,
    ) -> None:
        """Advantage actor-critic, which takes a policy-gradient step after each short rollout.

        Args:
            source: Offline, a Dataset. Online: a gymnasium id, "module:factory", an Env, a function
                that makes one, a VectorEnv, a simulator with rsl_rl's interface, a compiled
                library's path, or (observation_space, action_space) if you collect your own data.
            config: The algorithm's options. None takes its defaults.
            seed: The seed of all of the agent's randomness. None draws one.
            device: None is a simulator's own, and otherwise the CPU. Under torchrun, "cuda" is the
                rank's own card.
            engine: "auto" is native on the CPU and the graph engine on CUDA, where those serve.
            init_from: A checkpoint or a run folder, whose weights and normalisers start this run.
                It may be another algorithm's, if this one can act as its policy does.
            distributed: Under torchrun, all ranks train this agent together.
            **options: Values that override the config's fields, and your own networks. Among
                them, `modules` is a dict of more networks for your loss to train.
            n_envs: This many environments are stepped side by side. Default: 16.
            rollout_steps: Each environment takes this many steps in an iteration. Default: 5.
            env_kwargs: These keyword arguments are passed to gymnasium.make, or to the factory.
                Default: {}.
            env_backend: One of auto, gymnasium, compiled. This implementation of an id is used;
                auto takes a compiled one where it can. Default: 'auto'.
            preprocessing: One of atari, none. These standard wrappers are put around the game
                that an id names. Default: None.
            info_keys: These entries of each episode's last info are reported in the stats.
                Default: ().
            hidden: The default networks have hidden layers of these sizes. Default: (64, 64).
            critic_hidden: A default critic has hidden layers of these sizes; none uses hidden.
                Default: None.
            activation: One of tanh, relu, elu, silu, gelu, mish. The default networks use this
                activation function. Default: 'tanh'.
            layer_norm: The default networks have a LayerNorm before each activation. Default:
                False.
            critic_layer_norm: A default critic has a LayerNorm before each activation; none
                follows layer_norm. Default: None.
            cnn: One of auto, nature, images. Convolutions go by the size (auto), are DQN's
                (nature), or skip boards (images). Default: 'auto'.
            optimizer: One of adam, adamw, rmsprop. This optimizer trains the networks; it may
                be a function of their parameters. Default: 'rmsprop'.
            lr: The optimizers take their steps with this learning rate. Default: 0.0007.
            weight_decay: The optimizer uses this weight decay; none keeps its own: 0.01 for
                adamw, or else 0. Default: None.
            lr_schedule: One of constant, linear, cosine, adaptive. The learning rate follows
                this schedule, or a function from progress to a factor. Default: 'constant'.
            schedules: Each real-valued option that is named here follows the schedule given for
                it. Default: {}.
            schedule_steps: The schedules span this many steps; none spans the first call of
                learn. Default: None.
            normalize_obs: Box observations are standardised by their running mean and variance.
                Default: True.
            obs_clip: Standardised observations are clipped to this size; none turns clipping
                off. Default: 5.0.
            flatten_obs: Your modules get a Dict or Tuple observation as one tensor. Default:
                True.
            policy_obs: The policy sees only these keys of a Dict observation; none shows it
                all. Default: None.
            critic_obs: A critic sees only these keys of a Dict observation; none shows it all.
                Default: None.
            precision: One of float32, tf32, bfloat16. The networks' products have this
                precision on a GPU; weights and losses stay float32. Default: 'float32'.
            use_masks: The agent follows the action masks of the environment or the data.
                Default: True.
            step_info_keys: These entries of each step's info are passed on to rollouts and
                losses. Default: ().
            workers: This many processes share the environments and collect; none uses only this
                one. Default: None.
            average_gradients: Ranks average gradients instead of gathering rollouts; none
                chooses by the sizes. Default: None.
            gamma: Future rewards are discounted by this factor for each step. Default: 0.99.
            gae_lambda: GAE estimates advantages with this lambda: 1 is Monte Carlo, and 0 is
                one-step TD. Default: 0.95.
            memory: One of gru, lstm, none. Each default network gets this recurrent cell in
                front of its hidden layers. Default: None.
            memory_size: The recurrent cell has this many units. Default: 64.
            sequence_steps: With memory, a gradient goes back in time by at most this many
                steps. Default: 16.
            orthogonal_init: The default networks' dense layers start orthogonal; false starts
                them as torch does. Default: True.
            initial_std: The Gaussian policy starts with this standard deviation. Default: 1.0.
            state_dependent_std: The policy's network gives the standard deviation as well as
                the mean. Default: False.
            critic_lr: The critic gets its own optimizer with this learning rate; none uses lr.
                Default: None.
            critic_lr_schedule: One of constant, linear, cosine, adaptive, none. The critic's
                learning rate follows this schedule; none follows lr_schedule. Default: None.
            value_loss: One of mse, huber. The critic minimises this loss, which may be a
                function of (prediction, target). Default: 'mse'.
            normalize_reward: Rewards are divided by the running standard deviation of the
                discounted return. Default: True.
            normalize_advantage: One of rollout, batch, none. Advantages are standardised over
                the whole rollout, each minibatch, or not at all. Default: None.
            scale_actions: The policy's range from -1 to 1 is mapped to the bounds of a Box
                action space. Default: True.
            action_bound: One of clip, tanh, none. This function brings a drawn action within
                its bounds; none leaves it as drawn. Default: 'clip'.
            chunk_size: A forward pass takes at most this many rows, which bounds the memory
                that it needs. Default: 4096.
            entropy_coef: The entropy bonus has this weight in the loss; a positive one
                encourages exploring. Default: 0.0.
            value_coef: The value loss has this weight in the total loss. Default: 0.5.
            max_grad_norm: Each optimizer's gradient is clipped to this norm; none turns
                clipping off. Default: 0.5.
            shared_trunk: The default policy and critic share their hidden layers. Default:
                False.
            kl_target: An adaptive learning rate, or PPO's KL penalty, aims at this KL
                divergence. Default: 0.01.
            policy_steps: The policy takes this many gradient steps on each rollout; 0 leaves it
                alone. Default: 1.
            critic_steps: The critic takes this many gradient steps on each rollout; 0 leaves it
                alone. Default: 1.
            batch_size: Each gradient step uses this many random rows of the rollout; none uses
                all. Default: None.
        """

class SAC(_SAC):
    def __init__(
        self,
        source: Any,
        config: SACConfig | None = None,
        *,
        seed: int | None = None,
        device: torch.device | str | None = None,
        engine: Literal["auto", "native", "graph", "torch"] = "auto",
        init_from: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        policy: torch.nn.Module | None = None,
        critics: Sequence[torch.nn.Module] | None = None,
        modules: Mapping[str, torch.nn.Module] | None = None,
        n_envs: int = 1,
        rollout_steps: int = 100,
        env_kwargs: Mapping[str, Any] = {},
        env_backend: Literal["auto", "gymnasium", "compiled"] = "auto",
        preprocessing: Literal["atari"] | None = None,
        info_keys: tuple[str, ...] = (),
        hidden: tuple[int, ...] = (256, 256),
        critic_hidden: tuple[int, ...] | None = None,
        activation: Activation = "relu",
        layer_norm: bool = False,
        critic_layer_norm: bool | None = None,
        cnn: Literal["auto", "nature", "images"] = "auto",
        optimizer: OptimizerChoice = "adam",
        lr: float = 0.0003,
        weight_decay: float | None = None,
        lr_schedule: Schedule = "constant",
        schedules: Mapping[str, Schedule] = {},
        schedule_steps: int | None = None,
        normalize_obs: bool = True,
        obs_clip: float | None = 5.0,
        flatten_obs: bool = True,
        policy_obs: tuple[str, ...] | None = None,
        critic_obs: tuple[str, ...] | None = None,
        precision: Literal["float32", "tf32", "bfloat16"] = "float32",
        use_masks: bool = True,
        batch_size: int = 256,
        max_grad_norm: float | None = None,
        mmap_dir: str | None = None,
        gamma: float = 0.99,
        tau: float = 0.005,
        reward_scale: float = 1.0,
        critic_lr: float | None = None,
        capacity: int = 1000000,
        warmup_steps: int = 1000,
        critic_warmup: int = 0,
        update_every: int = 1,
        gradient_steps: int = 1,
        updates_per_step: float | None = None,
        n_step: int = 1,
        priority_alpha: float | None = None,
        priority_beta: float = 0.5,
        hindsight: int = 0,
        dataset_share: float = 0.0,
        action_bound: Literal["tanh", "clip"] = "tanh",
        n_critics: int = 2,
        policy_delay: int = 1,
        temperature: float = 1.0,
        learn_temperature: bool = True,
        target_entropy: float | None = None,
    ) -> None:
        """Soft actor-critic, which learns a stochastic policy off-policy and rewards its entropy.

        `policy=` maps normalised observations to the means and then the log deviations, before
        tanh. Each of `critics=` takes (obs, action), with actions scaled to ±1.

        Args:
            source: Offline, a Dataset. Online: a gymnasium id, "module:factory", an Env, a function
                that makes one, a VectorEnv, a simulator with rsl_rl's interface, a compiled
                library's path, or (observation_space, action_space) if you collect your own data.
            config: The algorithm's options. None takes its defaults.
            seed: The seed of all of the agent's randomness. None draws one.
            device: None is a simulator's own, and otherwise the CPU. Under torchrun, "cuda" is the
                rank's own card.
            engine: "auto" is native on the CPU and the graph engine on CUDA, where those serve.
            init_from: A checkpoint or a run folder, whose weights and normalisers start this run.
                It may be another algorithm's, if this one can act as its policy does.
            distributed: Under torchrun, all ranks train this agent together.
            **options: Values that override the config's fields, and your own networks. Among
                them, `modules` is a dict of more networks for your loss to train.
            n_envs: This many environments are stepped side by side. Default: 1.
            rollout_steps: Each environment takes this many steps in an iteration. Default: 100.
            env_kwargs: These keyword arguments are passed to gymnasium.make, or to the factory.
                Default: {}.
            env_backend: One of auto, gymnasium, compiled. This implementation of an id is used;
                auto takes a compiled one where it can. Default: 'auto'.
            preprocessing: One of atari, none. These standard wrappers are put around the game
                that an id names. Default: None.
            info_keys: These entries of each episode's last info are reported in the stats.
                Default: ().
            hidden: The default networks have hidden layers of these sizes. Default: (256, 256).
            critic_hidden: A default critic has hidden layers of these sizes; none uses hidden.
                Default: None.
            activation: One of tanh, relu, elu, silu, gelu, mish. The default networks use this
                activation function. Default: 'relu'.
            layer_norm: The default networks have a LayerNorm before each activation. Default:
                False.
            critic_layer_norm: A default critic has a LayerNorm before each activation; none
                follows layer_norm. Default: None.
            cnn: One of auto, nature, images. Convolutions go by the size (auto), are DQN's
                (nature), or skip boards (images). Default: 'auto'.
            optimizer: One of adam, adamw, rmsprop. This optimizer trains the networks; it may
                be a function of their parameters. Default: 'adam'.
            lr: The optimizers take their steps with this learning rate. Default: 0.0003.
            weight_decay: The optimizer uses this weight decay; none keeps its own: 0.01 for
                adamw, or else 0. Default: None.
            lr_schedule: One of constant, linear, cosine, adaptive. The learning rate follows
                this schedule, or a function from progress to a factor. Default: 'constant'.
            schedules: Each real-valued option that is named here follows the schedule given for
                it. Default: {}.
            schedule_steps: The schedules span this many steps; none spans the first call of
                learn. Default: None.
            normalize_obs: Box observations are standardised by their running mean and variance.
                Default: True.
            obs_clip: Standardised observations are clipped to this size; none turns clipping
                off. Default: 5.0.
            flatten_obs: Your modules get a Dict or Tuple observation as one tensor. Default:
                True.
            policy_obs: The policy sees only these keys of a Dict observation; none shows it
                all. Default: None.
            critic_obs: A critic sees only these keys of a Dict observation; none shows it all.
                Default: None.
            precision: One of float32, tf32, bfloat16. The networks' products have this
                precision on a GPU; weights and losses stay float32. Default: 'float32'.
            use_masks: The agent follows the action masks of the environment or the data.
                Default: True.
            batch_size: Each minibatch has this many transitions. Default: 256.
            max_grad_norm: Each optimizer's gradient is clipped to this norm; none turns
                clipping off. Default: None.
            mmap_dir: The replay buffer keeps its rows on disk in this folder; none keeps them
                in memory. Default: None.
            gamma: Future rewards are discounted by this factor for each step. Default: 0.99.
            tau: Each move takes the target networks this share of the way to their networks.
                Default: 0.005.
            reward_scale: Rewards are multiplied by this factor before the critics learn them.
                Default: 1.0.
            critic_lr: The critics have this learning rate; none uses lr. Default: None.
            capacity: The replay buffer keeps this many transitions. Default: 1000000.
            warmup_steps: This many transitions are collected with random actions before the
                first update. Default: 1000.
            critic_warmup: This many updates at the start train only the critics. Default: 0.
            update_every: Each environment takes this many steps between two rounds of updates.
                Default: 1.
            gradient_steps: Each round of updates takes this many gradient steps. Default: 1.
            updates_per_step: Each transition is followed by this many updates, whatever n_envs
                is. Default: None.
            n_step: A sampled transition spans at most this many steps. Default: 1.
            priority_alpha: Rows are drawn in proportion to their TD error to this power; none
                is uniform. Default: None.
            priority_beta: Importance weights undo the bias of priorities to this degree, from 0
                to 1. Default: 0.5.
            hindsight: Each step is relabelled with this many goals that its episode went on to
                reach. Default: 0.
            dataset_share: This share of each minibatch comes from added datasets. Default: 0.0.
            action_bound: One of tanh, clip. This function brings the policy's output within ±1.
                Default: 'tanh'.
            n_critics: This many critics are trained, and the lowest of their values counts.
                Default: 2.
            policy_delay: The policy is updated once for this many updates of the critics.
                Default: 1.
            temperature: The entropy has this weight at the start. Default: 1.0.
            learn_temperature: The temperature adapts, to hold the entropy at target_entropy.
                Default: True.
            target_entropy: The temperature aims at this entropy of actions in ±1; none is minus
                their size. Default: None.
        """

class TD3(_TD3):
    def __init__(
        self,
        source: Any,
        config: TD3Config | None = None,
        *,
        seed: int | None = None,
        device: torch.device | str | None = None,
        engine: Literal["auto", "native", "graph", "torch"] = "auto",
        init_from: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        policy: torch.nn.Module | None = None,
        critics: Sequence[torch.nn.Module] | None = None,
        modules: Mapping[str, torch.nn.Module] | None = None,
        n_envs: int = 1,
        rollout_steps: int = 100,
        env_kwargs: Mapping[str, Any] = {},
        env_backend: Literal["auto", "gymnasium", "compiled"] = "auto",
        preprocessing: Literal["atari"] | None = None,
        info_keys: tuple[str, ...] = (),
        hidden: tuple[int, ...] = (256, 256),
        critic_hidden: tuple[int, ...] | None = None,
        activation: Activation = "relu",
        layer_norm: bool = False,
        critic_layer_norm: bool | None = None,
        cnn: Literal["auto", "nature", "images"] = "auto",
        optimizer: OptimizerChoice = "adam",
        lr: float = 0.001,
        weight_decay: float | None = None,
        lr_schedule: Schedule = "constant",
        schedules: Mapping[str, Schedule] = {},
        schedule_steps: int | None = None,
        normalize_obs: bool = True,
        obs_clip: float | None = 5.0,
        flatten_obs: bool = True,
        policy_obs: tuple[str, ...] | None = None,
        critic_obs: tuple[str, ...] | None = None,
        precision: Literal["float32", "tf32", "bfloat16"] = "float32",
        use_masks: bool = True,
        batch_size: int = 256,
        max_grad_norm: float | None = None,
        mmap_dir: str | None = None,
        gamma: float = 0.99,
        tau: float = 0.005,
        reward_scale: float = 1.0,
        critic_lr: float | None = None,
        capacity: int = 1000000,
        warmup_steps: int = 1000,
        critic_warmup: int = 0,
        update_every: int = 1,
        gradient_steps: int = 1,
        updates_per_step: float | None = None,
        n_step: int = 1,
        priority_alpha: float | None = None,
        priority_beta: float = 0.5,
        hindsight: int = 0,
        dataset_share: float = 0.0,
        action_bound: Literal["tanh", "clip"] = "tanh",
        n_critics: int = 2,
        policy_delay: int = 2,
        exploration_std: float = 0.1,
        target_std: float = 0.2,
        target_noise_clip: float = 0.5,
    ) -> None:
        """Twin delayed DDPG, which learns a deterministic policy off-policy from two critics.

        `policy=` maps normalised observations to actions before tanh. Each of `critics=` takes
        (obs, action), with actions scaled to ±1.

        Args:
            source: Offline, a Dataset. Online: a gymnasium id, "module:factory", an Env, a function
                that makes one, a VectorEnv, a simulator with rsl_rl's interface, a compiled
                library's path, or (observation_space, action_space) if you collect your own data.
            config: The algorithm's options. None takes its defaults.
            seed: The seed of all of the agent's randomness. None draws one.
            device: None is a simulator's own, and otherwise the CPU. Under torchrun, "cuda" is the
                rank's own card.
            engine: "auto" is native on the CPU and the graph engine on CUDA, where those serve.
            init_from: A checkpoint or a run folder, whose weights and normalisers start this run.
                It may be another algorithm's, if this one can act as its policy does.
            distributed: Under torchrun, all ranks train this agent together.
            **options: Values that override the config's fields, and your own networks. Among
                them, `modules` is a dict of more networks for your loss to train.
            n_envs: This many environments are stepped side by side. Default: 1.
            rollout_steps: Each environment takes this many steps in an iteration. Default: 100.
            env_kwargs: These keyword arguments are passed to gymnasium.make, or to the factory.
                Default: {}.
            env_backend: One of auto, gymnasium, compiled. This implementation of an id is used;
                auto takes a compiled one where it can. Default: 'auto'.
            preprocessing: One of atari, none. These standard wrappers are put around the game
                that an id names. Default: None.
            info_keys: These entries of each episode's last info are reported in the stats.
                Default: ().
            hidden: The default networks have hidden layers of these sizes. Default: (256, 256).
            critic_hidden: A default critic has hidden layers of these sizes; none uses hidden.
                Default: None.
            activation: One of tanh, relu, elu, silu, gelu, mish. The default networks use this
                activation function. Default: 'relu'.
            layer_norm: The default networks have a LayerNorm before each activation. Default:
                False.
            critic_layer_norm: A default critic has a LayerNorm before each activation; none
                follows layer_norm. Default: None.
            cnn: One of auto, nature, images. Convolutions go by the size (auto), are DQN's
                (nature), or skip boards (images). Default: 'auto'.
            optimizer: One of adam, adamw, rmsprop. This optimizer trains the networks; it may
                be a function of their parameters. Default: 'adam'.
            lr: The optimizers take their steps with this learning rate. Default: 0.001.
            weight_decay: The optimizer uses this weight decay; none keeps its own: 0.01 for
                adamw, or else 0. Default: None.
            lr_schedule: One of constant, linear, cosine, adaptive. The learning rate follows
                this schedule, or a function from progress to a factor. Default: 'constant'.
            schedules: Each real-valued option that is named here follows the schedule given for
                it. Default: {}.
            schedule_steps: The schedules span this many steps; none spans the first call of
                learn. Default: None.
            normalize_obs: Box observations are standardised by their running mean and variance.
                Default: True.
            obs_clip: Standardised observations are clipped to this size; none turns clipping
                off. Default: 5.0.
            flatten_obs: Your modules get a Dict or Tuple observation as one tensor. Default:
                True.
            policy_obs: The policy sees only these keys of a Dict observation; none shows it
                all. Default: None.
            critic_obs: A critic sees only these keys of a Dict observation; none shows it all.
                Default: None.
            precision: One of float32, tf32, bfloat16. The networks' products have this
                precision on a GPU; weights and losses stay float32. Default: 'float32'.
            use_masks: The agent follows the action masks of the environment or the data.
                Default: True.
            batch_size: Each minibatch has this many transitions. Default: 256.
            max_grad_norm: Each optimizer's gradient is clipped to this norm; none turns
                clipping off. Default: None.
            mmap_dir: The replay buffer keeps its rows on disk in this folder; none keeps them
                in memory. Default: None.
            gamma: Future rewards are discounted by this factor for each step. Default: 0.99.
            tau: Each move takes the target networks this share of the way to their networks.
                Default: 0.005.
            reward_scale: Rewards are multiplied by this factor before the critics learn them.
                Default: 1.0.
            critic_lr: The critics have this learning rate; none uses lr. Default: None.
            capacity: The replay buffer keeps this many transitions. Default: 1000000.
            warmup_steps: This many transitions are collected with random actions before the
                first update. Default: 1000.
            critic_warmup: This many updates at the start train only the critics. Default: 0.
            update_every: Each environment takes this many steps between two rounds of updates.
                Default: 1.
            gradient_steps: Each round of updates takes this many gradient steps. Default: 1.
            updates_per_step: Each transition is followed by this many updates, whatever n_envs
                is. Default: None.
            n_step: A sampled transition spans at most this many steps. Default: 1.
            priority_alpha: Rows are drawn in proportion to their TD error to this power; none
                is uniform. Default: None.
            priority_beta: Importance weights undo the bias of priorities to this degree, from 0
                to 1. Default: 0.5.
            hindsight: Each step is relabelled with this many goals that its episode went on to
                reach. Default: 0.
            dataset_share: This share of each minibatch comes from added datasets. Default: 0.0.
            action_bound: One of tanh, clip. This function brings the policy's output within ±1.
                Default: 'tanh'.
            n_critics: This many critics are trained, and the lowest of their values counts.
                Default: 2.
            policy_delay: The policy is updated once for this many updates of the critics.
                Default: 2.
            exploration_std: Exploration adds noise of this standard deviation to actions scaled
                to ±1. Default: 0.1.
            target_std: Noise of this standard deviation is added to the action in the critics'
                target. Default: 0.2.
            target_noise_clip: The noise on the action in the critics' target is clipped to this
                size. Default: 0.5.
        """

class DQN(_DQN):
    def __init__(
        self,
        source: Any,
        config: DQNConfig | None = None,
        *,
        seed: int | None = None,
        device: torch.device | str | None = None,
        engine: Literal["auto", "native", "graph", "torch"] = "auto",
        init_from: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        critic: torch.nn.Module | None = None,
        modules: Mapping[str, torch.nn.Module] | None = None,
        n_envs: int = 1,
        rollout_steps: int = 100,
        env_kwargs: Mapping[str, Any] = {},
        env_backend: Literal["auto", "gymnasium", "compiled"] = "auto",
        preprocessing: Literal["atari"] | None = None,
        info_keys: tuple[str, ...] = (),
        hidden: tuple[int, ...] = (256, 256),
        critic_hidden: tuple[int, ...] | None = None,
        activation: Activation = "relu",
        layer_norm: bool = False,
        critic_layer_norm: bool | None = None,
        cnn: Literal["auto", "nature", "images"] = "auto",
        optimizer: OptimizerChoice = "adam",
        lr: float = 0.001,
        weight_decay: float | None = None,
        lr_schedule: Schedule = "constant",
        schedules: Mapping[str, Schedule] = {},
        schedule_steps: int | None = None,
        normalize_obs: bool = True,
        obs_clip: float | None = 5.0,
        flatten_obs: bool = True,
        policy_obs: tuple[str, ...] | None = None,
        critic_obs: tuple[str, ...] | None = None,
        precision: Literal["float32", "tf32", "bfloat16"] = "float32",
        use_masks: bool = True,
        batch_size: int = 64,
        max_grad_norm: float | None = 10.0,
        mmap_dir: str | None = None,
        gamma: float = 0.99,
        tau: float = 0.005,
        reward_scale: float = 1.0,
        critic_lr: float | None = None,
        capacity: int = 1000000,
        warmup_steps: int = 1000,
        critic_warmup: int = 0,
        update_every: int = 1,
        gradient_steps: int = 1,
        updates_per_step: float | None = None,
        n_step: int = 1,
        priority_alpha: float | None = None,
        priority_beta: float = 0.5,
        hindsight: int = 0,
        dataset_share: float = 0.0,
        epsilon: float = 0.05,
        exploration_steps: int = 10000,
        target_every: int = 1,
    ) -> None:
        """Double deep Q-learning, which learns the values of discrete actions off-policy.

        `critic=` maps normalised observations to one value a choice.

        Args:
            source: Offline, a Dataset. Online: a gymnasium id, "module:factory", an Env, a function
                that makes one, a VectorEnv, a simulator with rsl_rl's interface, a compiled
                library's path, or (observation_space, action_space) if you collect your own data.
            config: The algorithm's options. None takes its defaults.
            seed: The seed of all of the agent's randomness. None draws one.
            device: None is a simulator's own, and otherwise the CPU. Under torchrun, "cuda" is the
                rank's own card.
            engine: "auto" is native on the CPU and the graph engine on CUDA, where those serve.
            init_from: A checkpoint or a run folder, whose weights and normalisers start this run.
                It may be another algorithm's, if this one can act as its policy does.
            distributed: Under torchrun, all ranks train this agent together.
            **options: Values that override the config's fields, and your own networks. Among
                them, `modules` is a dict of more networks for your loss to train.
            n_envs: This many environments are stepped side by side. Default: 1.
            rollout_steps: Each environment takes this many steps in an iteration. Default: 100.
            env_kwargs: These keyword arguments are passed to gymnasium.make, or to the factory.
                Default: {}.
            env_backend: One of auto, gymnasium, compiled. This implementation of an id is used;
                auto takes a compiled one where it can. Default: 'auto'.
            preprocessing: One of atari, none. These standard wrappers are put around the game
                that an id names. Default: None.
            info_keys: These entries of each episode's last info are reported in the stats.
                Default: ().
            hidden: The default networks have hidden layers of these sizes. Default: (256, 256).
            critic_hidden: A default critic has hidden layers of these sizes; none uses hidden.
                Default: None.
            activation: One of tanh, relu, elu, silu, gelu, mish. The default networks use this
                activation function. Default: 'relu'.
            layer_norm: The default networks have a LayerNorm before each activation. Default:
                False.
            critic_layer_norm: A default critic has a LayerNorm before each activation; none
                follows layer_norm. Default: None.
            cnn: One of auto, nature, images. Convolutions go by the size (auto), are DQN's
                (nature), or skip boards (images). Default: 'auto'.
            optimizer: One of adam, adamw, rmsprop. This optimizer trains the networks; it may
                be a function of their parameters. Default: 'adam'.
            lr: The optimizers take their steps with this learning rate. Default: 0.001.
            weight_decay: The optimizer uses this weight decay; none keeps its own: 0.01 for
                adamw, or else 0. Default: None.
            lr_schedule: One of constant, linear, cosine, adaptive. The learning rate follows
                this schedule, or a function from progress to a factor. Default: 'constant'.
            schedules: Each real-valued option that is named here follows the schedule given for
                it. Default: {}.
            schedule_steps: The schedules span this many steps; none spans the first call of
                learn. Default: None.
            normalize_obs: Box observations are standardised by their running mean and variance.
                Default: True.
            obs_clip: Standardised observations are clipped to this size; none turns clipping
                off. Default: 5.0.
            flatten_obs: Your modules get a Dict or Tuple observation as one tensor. Default:
                True.
            policy_obs: The policy sees only these keys of a Dict observation; none shows it
                all. Default: None.
            critic_obs: A critic sees only these keys of a Dict observation; none shows it all.
                Default: None.
            precision: One of float32, tf32, bfloat16. The networks' products have this
                precision on a GPU; weights and losses stay float32. Default: 'float32'.
            use_masks: The agent follows the action masks of the environment or the data.
                Default: True.
            batch_size: Each minibatch has this many transitions. Default: 64.
            max_grad_norm: Each optimizer's gradient is clipped to this norm; none turns
                clipping off. Default: 10.0.
            mmap_dir: The replay buffer keeps its rows on disk in this folder; none keeps them
                in memory. Default: None.
            gamma: Future rewards are discounted by this factor for each step. Default: 0.99.
            tau: Each move takes the target networks this share of the way to their networks.
                Default: 0.005.
            reward_scale: Rewards are multiplied by this factor before the critics learn them.
                Default: 1.0.
            critic_lr: The critics have this learning rate; none uses lr. Default: None.
            capacity: The replay buffer keeps this many transitions. Default: 1000000.
            warmup_steps: This many transitions are collected with random actions before the
                first update. Default: 1000.
            critic_warmup: This many updates at the start train only the critics. Default: 0.
            update_every: Each environment takes this many steps between two rounds of updates.
                Default: 1.
            gradient_steps: Each round of updates takes this many gradient steps. Default: 1.
            updates_per_step: Each transition is followed by this many updates, whatever n_envs
                is. Default: None.
            n_step: A sampled transition spans at most this many steps. Default: 1.
            priority_alpha: Rows are drawn in proportion to their TD error to this power; none
                is uniform. Default: None.
            priority_beta: Importance weights undo the bias of priorities to this degree, from 0
                to 1. Default: 0.5.
            hindsight: Each step is relabelled with this many goals that its episode went on to
                reach. Default: 0.
            dataset_share: This share of each minibatch comes from added datasets. Default: 0.0.
            epsilon: The chance of a random action falls from 1 to this value. Default: 0.05.
            exploration_steps: The chance of a random action falls to epsilon over this many
                transitions. Default: 10000.
            target_every: The target network moves, by tau, once in this many updates. Default:
                1.
        """

class BCQ(_BCQ):
    def __init__(
        self,
        source: Any,
        config: BCQConfig | None = None,
        *,
        seed: int | None = None,
        device: torch.device | str | None = None,
        engine: Literal["auto", "native", "graph", "torch"] = "auto",
        init_from: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        vae: torch.nn.Module | None = None,
        perturbation: torch.nn.Module | None = None,
        critics: Sequence[torch.nn.Module] | None = None,
        imitator: torch.nn.Module | None = None,
        critic: torch.nn.Module | None = None,
        modules: Mapping[str, torch.nn.Module] | None = None,
        hidden: tuple[int, ...] = (256, 256),
        critic_hidden: tuple[int, ...] | None = None,
        activation: Activation = "relu",
        layer_norm: bool = False,
        critic_layer_norm: bool | None = None,
        cnn: Literal["auto", "nature", "images"] = "auto",
        optimizer: OptimizerChoice = "adam",
        lr: float = 0.001,
        weight_decay: float | None = None,
        lr_schedule: Schedule = "constant",
        schedules: Mapping[str, Schedule] = {},
        schedule_steps: int | None = None,
        normalize_obs: bool = True,
        obs_clip: float | None = 5.0,
        flatten_obs: bool = True,
        policy_obs: tuple[str, ...] | None = None,
        critic_obs: tuple[str, ...] | None = None,
        precision: Literal["float32", "tf32", "bfloat16"] = "float32",
        use_masks: bool = True,
        batch_size: int = 100,
        max_grad_norm: float | None = None,
        mmap_dir: str | None = None,
        gamma: float = 0.99,
        tau: float = 0.005,
        reward_scale: float = 1.0,
        critic_lr: float | None = None,
        held_out: float = 0.05,
        vae_hidden: tuple[int, ...] | None = None,
        vae_lr: float | None = None,
        vae_kl_coef: float = 0.5,
        latent_dim: int | None = None,
        latent_clip: float = 0.5,
        max_perturbation: float = 0.05,
        target_candidates: int = 10,
        act_candidates: int = 100,
        n_critics: int = 2,
        min_q_weight: float = 0.75,
        threshold: float = 0.3,
    ) -> None:
        """Batch-constrained Q-learning, which chooses among actions that the data makes plausible.

        For a Box, on actions scaled to ±1: `vae=` has `encode(obs, action)`, which gives the
        mean and log σ, and `decode(obs, latent)`; `perturbation=` and each of `critics=` take
        (obs, action). For a Discrete, `imitator=` and `critic=` give one number a choice.

        Args:
            source: Offline, a Dataset. Online: a gymnasium id, "module:factory", an Env, a function
                that makes one, a VectorEnv, a simulator with rsl_rl's interface, a compiled
                library's path, or (observation_space, action_space) if you collect your own data.
            config: The algorithm's options. None takes its defaults.
            seed: The seed of all of the agent's randomness. None draws one.
            device: None is a simulator's own, and otherwise the CPU. Under torchrun, "cuda" is the
                rank's own card.
            engine: "auto" is native on the CPU and the graph engine on CUDA, where those serve.
            init_from: A checkpoint or a run folder, whose weights and normalisers start this run.
                It may be another algorithm's, if this one can act as its policy does.
            distributed: Under torchrun, all ranks train this agent together.
            **options: Values that override the config's fields, and your own networks. Among
                them, `modules` is a dict of more networks for your loss to train.
            hidden: The default networks have hidden layers of these sizes. Default: (256, 256).
            critic_hidden: A default critic has hidden layers of these sizes; none uses hidden.
                Default: None.
            activation: One of tanh, relu, elu, silu, gelu, mish. The default networks use this
                activation function. Default: 'relu'.
            layer_norm: The default networks have a LayerNorm before each activation. Default:
                False.
            critic_layer_norm: A default critic has a LayerNorm before each activation; none
                follows layer_norm. Default: None.
            cnn: One of auto, nature, images. Convolutions go by the size (auto), are DQN's
                (nature), or skip boards (images). Default: 'auto'.
            optimizer: One of adam, adamw, rmsprop. This optimizer trains the networks; it may
                be a function of their parameters. Default: 'adam'.
            lr: The optimizers take their steps with this learning rate. Default: 0.001.
            weight_decay: The optimizer uses this weight decay; none keeps its own: 0.01 for
                adamw, or else 0. Default: None.
            lr_schedule: One of constant, linear, cosine, adaptive. The learning rate follows
                this schedule, or a function from progress to a factor. Default: 'constant'.
            schedules: Each real-valued option that is named here follows the schedule given for
                it. Default: {}.
            schedule_steps: The schedules span this many steps; none spans the first call of
                learn. Default: None.
            normalize_obs: Box observations are standardised by their running mean and variance.
                Default: True.
            obs_clip: Standardised observations are clipped to this size; none turns clipping
                off. Default: 5.0.
            flatten_obs: Your modules get a Dict or Tuple observation as one tensor. Default:
                True.
            policy_obs: The policy sees only these keys of a Dict observation; none shows it
                all. Default: None.
            critic_obs: A critic sees only these keys of a Dict observation; none shows it all.
                Default: None.
            precision: One of float32, tf32, bfloat16. The networks' products have this
                precision on a GPU; weights and losses stay float32. Default: 'float32'.
            use_masks: The agent follows the action masks of the environment or the data.
                Default: True.
            batch_size: Each minibatch has this many transitions. Default: 100.
            max_grad_norm: Each optimizer's gradient is clipped to this norm; none turns
                clipping off. Default: None.
            mmap_dir: The replay buffer keeps its rows on disk in this folder; none keeps them
                in memory. Default: None.
            gamma: Future rewards are discounted by this factor for each step. Default: 0.99.
            tau: Each move takes the target networks this share of the way to their networks.
                Default: 0.005.
            reward_scale: Rewards are multiplied by this factor before the critics learn them.
                Default: 1.0.
            critic_lr: The critics have this learning rate; none uses lr. Default: None.
            held_out: This share of the episodes is kept out of training, to measure errors on.
                Default: 0.05.
            vae_hidden: The VAE has hidden layers of these sizes; none uses hidden. Default:
                None.
            vae_lr: The VAE has this learning rate; none uses lr. Default: None.
            vae_kl_coef: The KL divergence has this weight in the VAE's loss. Default: 0.5.
            latent_dim: The VAE's latent vector has this size; none is twice the size of an
                action. Default: None.
            latent_clip: Latent vectors that are drawn for decoding are clipped to this size.
                Default: 0.5.
            max_perturbation: A decoded action is moved by at most this share of half of its
                range. Default: 0.05.
            target_candidates: The critics' target takes the best of this many candidate
                actions. Default: 10.
            act_candidates: Acting takes the best of this many candidate actions. Default: 100.
            n_critics: This many critics are trained, and their lowest and highest values count.
                Default: 2.
            min_q_weight: The lowest critic has this weight in the target, and the highest has
                the rest. Default: 0.75.
            threshold: A discrete action needs this share of the likeliest one's probability to
                be chosen. Default: 0.3.
        """

class BC(_BC):
    def __init__(
        self,
        source: Any,
        config: BCConfig | None = None,
        *,
        seed: int | None = None,
        device: torch.device | str | None = None,
        engine: Literal["auto", "native", "graph", "torch"] = "auto",
        init_from: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        policy: torch.nn.Module | None = None,
        modules: Mapping[str, torch.nn.Module] | None = None,
        hidden: tuple[int, ...] = (256, 256),
        critic_hidden: tuple[int, ...] | None = None,
        activation: Activation = "relu",
        layer_norm: bool = False,
        critic_layer_norm: bool | None = None,
        cnn: Literal["auto", "nature", "images"] = "auto",
        optimizer: OptimizerChoice = "adam",
        lr: float = 0.001,
        weight_decay: float | None = None,
        lr_schedule: Schedule = "constant",
        schedules: Mapping[str, Schedule] = {},
        schedule_steps: int | None = None,
        normalize_obs: bool = True,
        obs_clip: float | None = 5.0,
        flatten_obs: bool = True,
        policy_obs: tuple[str, ...] | None = None,
        critic_obs: tuple[str, ...] | None = None,
        precision: Literal["float32", "tf32", "bfloat16"] = "float32",
        use_masks: bool = True,
        batch_size: int = 100,
        max_grad_norm: float | None = None,
        mmap_dir: str | None = None,
        held_out: float = 0.05,
        action_bound: Literal["tanh", "clip"] = "clip",
    ) -> None:
        """Behaviour cloning, which learns to imitate the actions in a dataset.

        `policy=` maps normalised observations to actions scaled to ±1, or to logits. For an
        action with both kinds of component, it gives the continuous ones first.

        Args:
            source: Offline, a Dataset. Online: a gymnasium id, "module:factory", an Env, a function
                that makes one, a VectorEnv, a simulator with rsl_rl's interface, a compiled
                library's path, or (observation_space, action_space) if you collect your own data.
            config: The algorithm's options. None takes its defaults.
            seed: The seed of all of the agent's randomness. None draws one.
            device: None is a simulator's own, and otherwise the CPU. Under torchrun, "cuda" is the
                rank's own card.
            engine: "auto" is native on the CPU and the graph engine on CUDA, where those serve.
            init_from: A checkpoint or a run folder, whose weights and normalisers start this run.
                It may be another algorithm's, if this one can act as its policy does.
            distributed: Under torchrun, all ranks train this agent together.
            **options: Values that override the config's fields, and your own networks. Among
                them, `modules` is a dict of more networks for your loss to train.
            hidden: The default networks have hidden layers of these sizes. Default: (256, 256).
            critic_hidden: A default critic has hidden layers of these sizes; none uses hidden.
                Default: None.
            activation: One of tanh, relu, elu, silu, gelu, mish. The default networks use this
                activation function. Default: 'relu'.
            layer_norm: The default networks have a LayerNorm before each activation. Default:
                False.
            critic_layer_norm: A default critic has a LayerNorm before each activation; none
                follows layer_norm. Default: None.
            cnn: One of auto, nature, images. Convolutions go by the size (auto), are DQN's
                (nature), or skip boards (images). Default: 'auto'.
            optimizer: One of adam, adamw, rmsprop. This optimizer trains the networks; it may
                be a function of their parameters. Default: 'adam'.
            lr: The optimizers take their steps with this learning rate. Default: 0.001.
            weight_decay: The optimizer uses this weight decay; none keeps its own: 0.01 for
                adamw, or else 0. Default: None.
            lr_schedule: One of constant, linear, cosine, adaptive. The learning rate follows
                this schedule, or a function from progress to a factor. Default: 'constant'.
            schedules: Each real-valued option that is named here follows the schedule given for
                it. Default: {}.
            schedule_steps: The schedules span this many steps; none spans the first call of
                learn. Default: None.
            normalize_obs: Box observations are standardised by their running mean and variance.
                Default: True.
            obs_clip: Standardised observations are clipped to this size; none turns clipping
                off. Default: 5.0.
            flatten_obs: Your modules get a Dict or Tuple observation as one tensor. Default:
                True.
            policy_obs: The policy sees only these keys of a Dict observation; none shows it
                all. Default: None.
            critic_obs: A critic sees only these keys of a Dict observation; none shows it all.
                Default: None.
            precision: One of float32, tf32, bfloat16. The networks' products have this
                precision on a GPU; weights and losses stay float32. Default: 'float32'.
            use_masks: The agent follows the action masks of the environment or the data.
                Default: True.
            batch_size: Each minibatch has this many transitions. Default: 100.
            max_grad_norm: Each optimizer's gradient is clipped to this norm; none turns
                clipping off. Default: None.
            mmap_dir: The replay buffer keeps its rows on disk in this folder; none keeps them
                in memory. Default: None.
            held_out: This share of the episodes is kept out of training, to measure errors on.
                Default: 0.05.
            action_bound: One of tanh, clip. This function brings the policy's output within ±1.
                Default: 'clip'.
        """

class IQL(_IQL):
    def __init__(
        self,
        source: Any,
        config: IQLConfig | None = None,
        *,
        seed: int | None = None,
        device: torch.device | str | None = None,
        engine: Literal["auto", "native", "graph", "torch"] = "auto",
        init_from: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        policy: torch.nn.Module | None = None,
        value: torch.nn.Module | None = None,
        critics: Sequence[torch.nn.Module] | None = None,
        critic: torch.nn.Module | None = None,
        modules: Mapping[str, torch.nn.Module] | None = None,
        hidden: tuple[int, ...] = (256, 256),
        critic_hidden: tuple[int, ...] | None = None,
        activation: Activation = "relu",
        layer_norm: bool = False,
        critic_layer_norm: bool | None = None,
        cnn: Literal["auto", "nature", "images"] = "auto",
        optimizer: OptimizerChoice = "adam",
        lr: float = 0.0003,
        weight_decay: float | None = None,
        lr_schedule: Schedule = "constant",
        schedules: Mapping[str, Schedule] = {},
        schedule_steps: int | None = 1000000,
        normalize_obs: bool = True,
        obs_clip: float | None = 5.0,
        flatten_obs: bool = True,
        policy_obs: tuple[str, ...] | None = None,
        critic_obs: tuple[str, ...] | None = None,
        precision: Literal["float32", "tf32", "bfloat16"] = "float32",
        use_masks: bool = True,
        batch_size: int = 256,
        max_grad_norm: float | None = None,
        mmap_dir: str | None = None,
        gamma: float = 0.99,
        tau: float = 0.005,
        reward_scale: float | None = None,
        critic_lr: float | None = None,
        held_out: float = 0.05,
        action_bound: Literal["tanh", "clip"] = "tanh",
        expectile: float = 0.7,
        beta: float = 3.0,
        max_weight: float = 100.0,
        n_critics: int = 2,
        policy_lr_schedule: Schedule | None = "cosine",
    ) -> None:
        """Implicit Q-learning, which imitates the logged actions, each weighted by its advantage.

        `value=` maps normalised observations to one number. For a Box, `policy=` gives means
        before tanh, and each of `critics=` takes (obs, action). For a Discrete, `policy=` and
        `critic=` give one number a choice.

        Args:
            source: Offline, a Dataset. Online: a gymnasium id, "module:factory", an Env, a function
                that makes one, a VectorEnv, a simulator with rsl_rl's interface, a compiled
                library's path, or (observation_space, action_space) if you collect your own data.
            config: The algorithm's options. None takes its defaults.
            seed: The seed of all of the agent's randomness. None draws one.
            device: None is a simulator's own, and otherwise the CPU. Under torchrun, "cuda" is the
                rank's own card.
            engine: "auto" is native on the CPU and the graph engine on CUDA, where those serve.
            init_from: A checkpoint or a run folder, whose weights and normalisers start this run.
                It may be another algorithm's, if this one can act as its policy does.
            distributed: Under torchrun, all ranks train this agent together.
            **options: Values that override the config's fields, and your own networks. Among
                them, `modules` is a dict of more networks for your loss to train.
            hidden: The default networks have hidden layers of these sizes. Default: (256, 256).
            critic_hidden: A default critic has hidden layers of these sizes; none uses hidden.
                Default: None.
            activation: One of tanh, relu, elu, silu, gelu, mish. The default networks use this
                activation function. Default: 'relu'.
            layer_norm: The default networks have a LayerNorm before each activation. Default:
                False.
            critic_layer_norm: A default critic has a LayerNorm before each activation; none
                follows layer_norm. Default: None.
            cnn: One of auto, nature, images. Convolutions go by the size (auto), are DQN's
                (nature), or skip boards (images). Default: 'auto'.
            optimizer: One of adam, adamw, rmsprop. This optimizer trains the networks; it may
                be a function of their parameters. Default: 'adam'.
            lr: The optimizers take their steps with this learning rate. Default: 0.0003.
            weight_decay: The optimizer uses this weight decay; none keeps its own: 0.01 for
                adamw, or else 0. Default: None.
            lr_schedule: One of constant, linear, cosine, adaptive. The learning rate follows
                this schedule, or a function from progress to a factor. Default: 'constant'.
            schedules: Each real-valued option that is named here follows the schedule given for
                it. Default: {}.
            schedule_steps: The schedules span this many steps; none spans the first call of
                learn. Default: 1000000.
            normalize_obs: Box observations are standardised by their running mean and variance.
                Default: True.
            obs_clip: Standardised observations are clipped to this size; none turns clipping
                off. Default: 5.0.
            flatten_obs: Your modules get a Dict or Tuple observation as one tensor. Default:
                True.
            policy_obs: The policy sees only these keys of a Dict observation; none shows it
                all. Default: None.
            critic_obs: A critic sees only these keys of a Dict observation; none shows it all.
                Default: None.
            precision: One of float32, tf32, bfloat16. The networks' products have this
                precision on a GPU; weights and losses stay float32. Default: 'float32'.
            use_masks: The agent follows the action masks of the environment or the data.
                Default: True.
            batch_size: Each minibatch has this many transitions. Default: 256.
            max_grad_norm: Each optimizer's gradient is clipped to this norm; none turns
                clipping off. Default: None.
            mmap_dir: The replay buffer keeps its rows on disk in this folder; none keeps them
                in memory. Default: None.
            gamma: Future rewards are discounted by this factor for each step. Default: 0.99.
            tau: Each move takes the target networks this share of the way to their networks.
                Default: 0.005.
            reward_scale: Rewards are multiplied by this factor; none derives it from the data's
                returns. Default: None.
            critic_lr: The critics have this learning rate; none uses lr. Default: None.
            held_out: This share of the episodes is kept out of training, to measure errors on.
                Default: 0.05.
            action_bound: One of tanh, clip. This function brings the policy's output within ±1.
                Default: 'tanh'.
            expectile: V learns this expectile of Q; near 1, that is the best logged action's
                value. Default: 0.7.
            beta: A logged action has the weight exp(beta * advantage); 0 is plain cloning.
                Default: 3.0.
            max_weight: The weight of a logged action is at most this. Default: 100.0.
            n_critics: For continuous actions, this many critics are trained, and the lowest
                value counts. Default: 2.
            policy_lr_schedule: One of constant, linear, cosine, adaptive, none. The policy's
                learning rate follows this schedule; none follows lr_schedule. Default:
                'cosine'.
        """

class TD3BC(_TD3BC):
    def __init__(
        self,
        source: Any,
        config: TD3BCConfig | None = None,
        *,
        seed: int | None = None,
        device: torch.device | str | None = None,
        engine: Literal["auto", "native", "graph", "torch"] = "auto",
        init_from: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        policy: torch.nn.Module | None = None,
        critics: Sequence[torch.nn.Module] | None = None,
        modules: Mapping[str, torch.nn.Module] | None = None,
        hidden: tuple[int, ...] = (256, 256),
        critic_hidden: tuple[int, ...] | None = None,
        activation: Activation = "relu",
        layer_norm: bool = False,
        critic_layer_norm: bool | None = None,
        cnn: Literal["auto", "nature", "images"] = "auto",
        optimizer: OptimizerChoice = "adam",
        lr: float = 0.0003,
        weight_decay: float | None = None,
        lr_schedule: Schedule = "constant",
        schedules: Mapping[str, Schedule] = {},
        schedule_steps: int | None = None,
        normalize_obs: bool = True,
        obs_clip: float | None = 5.0,
        flatten_obs: bool = True,
        policy_obs: tuple[str, ...] | None = None,
        critic_obs: tuple[str, ...] | None = None,
        precision: Literal["float32", "tf32", "bfloat16"] = "float32",
        use_masks: bool = True,
        batch_size: int = 256,
        max_grad_norm: float | None = None,
        mmap_dir: str | None = None,
        gamma: float = 0.99,
        tau: float = 0.005,
        reward_scale: float = 1.0,
        critic_lr: float | None = None,
        held_out: float = 0.05,
        action_bound: Literal["tanh", "clip"] = "tanh",
        n_critics: int = 2,
        policy_delay: int = 2,
        exploration_std: float = 0.1,
        target_std: float = 0.2,
        target_noise_clip: float = 0.5,
        alpha: float = 2.5,
    ) -> None:
        """TD3 on a dataset, with a policy that also stays near the logged actions.

        `policy=` maps normalised observations to actions before tanh. Each of `critics=` takes
        (obs, action), with actions scaled to ±1.

        Args:
            source: Offline, a Dataset. Online: a gymnasium id, "module:factory", an Env, a function
                that makes one, a VectorEnv, a simulator with rsl_rl's interface, a compiled
                library's path, or (observation_space, action_space) if you collect your own data.
            config: The algorithm's options. None takes its defaults.
            seed: The seed of all of the agent's randomness. None draws one.
            device: None is a simulator's own, and otherwise the CPU. Under torchrun, "cuda" is the
                rank's own card.
            engine: "auto" is native on the CPU and the graph engine on CUDA, where those serve.
            init_from: A checkpoint or a run folder, whose weights and normalisers start this run.
                It may be another algorithm's, if this one can act as its policy does.
            distributed: Under torchrun, all ranks train this agent together.
            **options: Values that override the config's fields, and your own networks. Among
                them, `modules` is a dict of more networks for your loss to train.
            hidden: The default networks have hidden layers of these sizes. Default: (256, 256).
            critic_hidden: A default critic has hidden layers of these sizes; none uses hidden.
                Default: None.
            activation: One of tanh, relu, elu, silu, gelu, mish. The default networks use this
                activation function. Default: 'relu'.
            layer_norm: The default networks have a LayerNorm before each activation. Default:
                False.
            critic_layer_norm: A default critic has a LayerNorm before each activation; none
                follows layer_norm. Default: None.
            cnn: One of auto, nature, images. Convolutions go by the size (auto), are DQN's
                (nature), or skip boards (images). Default: 'auto'.
            optimizer: One of adam, adamw, rmsprop. This optimizer trains the networks; it may
                be a function of their parameters. Default: 'adam'.
            lr: The optimizers take their steps with this learning rate. Default: 0.0003.
            weight_decay: The optimizer uses this weight decay; none keeps its own: 0.01 for
                adamw, or else 0. Default: None.
            lr_schedule: One of constant, linear, cosine, adaptive. The learning rate follows
                this schedule, or a function from progress to a factor. Default: 'constant'.
            schedules: Each real-valued option that is named here follows the schedule given for
                it. Default: {}.
            schedule_steps: The schedules span this many steps; none spans the first call of
                learn. Default: None.
            normalize_obs: Box observations are standardised by their running mean and variance.
                Default: True.
            obs_clip: Standardised observations are clipped to this size; none turns clipping
                off. Default: 5.0.
            flatten_obs: Your modules get a Dict or Tuple observation as one tensor. Default:
                True.
            policy_obs: The policy sees only these keys of a Dict observation; none shows it
                all. Default: None.
            critic_obs: A critic sees only these keys of a Dict observation; none shows it all.
                Default: None.
            precision: One of float32, tf32, bfloat16. The networks' products have this
                precision on a GPU; weights and losses stay float32. Default: 'float32'.
            use_masks: The agent follows the action masks of the environment or the data.
                Default: True.
            batch_size: Each minibatch has this many transitions. Default: 256.
            max_grad_norm: Each optimizer's gradient is clipped to this norm; none turns
                clipping off. Default: None.
            mmap_dir: The replay buffer keeps its rows on disk in this folder; none keeps them
                in memory. Default: None.
            gamma: Future rewards are discounted by this factor for each step. Default: 0.99.
            tau: Each move takes the target networks this share of the way to their networks.
                Default: 0.005.
            reward_scale: Rewards are multiplied by this factor before the critics learn them.
                Default: 1.0.
            critic_lr: The critics have this learning rate; none uses lr. Default: None.
            held_out: This share of the episodes is kept out of training, to measure errors on.
                Default: 0.05.
            action_bound: One of tanh, clip. This function brings the policy's output within ±1.
                Default: 'tanh'.
            n_critics: This many critics are trained, and the lowest of their values counts.
                Default: 2.
            policy_delay: The policy is updated once for this many updates of the critics.
                Default: 2.
            exploration_std: Exploration adds noise of this standard deviation to actions scaled
                to ±1. Default: 0.1.
            target_std: Noise of this standard deviation is added to the action in the critics'
                target. Default: 0.2.
            target_noise_clip: The noise on the action in the critics' target is clipped to this
                size. Default: 0.5.
            alpha: Q, divided by its mean size, has this weight against the cloning loss.
                Default: 2.5.
        """

class CQL(_CQL):
    def __init__(
        self,
        source: Any,
        config: CQLConfig | None = None,
        *,
        seed: int | None = None,
        device: torch.device | str | None = None,
        engine: Literal["auto", "native", "graph", "torch"] = "auto",
        init_from: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        policy: torch.nn.Module | None = None,
        critics: Sequence[torch.nn.Module] | None = None,
        critic: torch.nn.Module | None = None,
        modules: Mapping[str, torch.nn.Module] | None = None,
        hidden: tuple[int, ...] = (256, 256),
        critic_hidden: tuple[int, ...] | None = None,
        activation: Activation = "relu",
        layer_norm: bool = False,
        critic_layer_norm: bool | None = None,
        cnn: Literal["auto", "nature", "images"] = "auto",
        optimizer: OptimizerChoice = "adam",
        lr: float = 0.0003,
        weight_decay: float | None = None,
        lr_schedule: Schedule = "constant",
        schedules: Mapping[str, Schedule] = {},
        schedule_steps: int | None = None,
        normalize_obs: bool = True,
        obs_clip: float | None = 5.0,
        flatten_obs: bool = True,
        policy_obs: tuple[str, ...] | None = None,
        critic_obs: tuple[str, ...] | None = None,
        precision: Literal["float32", "tf32", "bfloat16"] = "float32",
        use_masks: bool = True,
        batch_size: int = 256,
        max_grad_norm: float | None = None,
        mmap_dir: str | None = None,
        gamma: float = 0.99,
        tau: float = 0.005,
        reward_scale: float = 1.0,
        critic_lr: float | None = None,
        held_out: float = 0.05,
        action_bound: Literal["tanh", "clip"] = "tanh",
        alpha: float = 10.0,
        candidates: int = 10,
        n_critics: int = 2,
        policy_lr: float | None = None,
        temperature: float = 1.0,
        target_entropy: float | None = None,
    ) -> None:
        """Conservative Q-learning, which lowers the values of actions that the data doesn't hold.

        For a Box, `policy=` gives the means and then the log deviations, before tanh, and each
        of `critics=` takes (obs, action). For a Discrete, `critic=` gives one value a choice.

        Args:
            source: Offline, a Dataset. Online: a gymnasium id, "module:factory", an Env, a function
                that makes one, a VectorEnv, a simulator with rsl_rl's interface, a compiled
                library's path, or (observation_space, action_space) if you collect your own data.
            config: The algorithm's options. None takes its defaults.
            seed: The seed of all of the agent's randomness. None draws one.
            device: None is a simulator's own, and otherwise the CPU. Under torchrun, "cuda" is the
                rank's own card.
            engine: "auto" is native on the CPU and the graph engine on CUDA, where those serve.
            init_from: A checkpoint or a run folder, whose weights and normalisers start this run.
                It may be another algorithm's, if this one can act as its policy does.
            distributed: Under torchrun, all ranks train this agent together.
            **options: Values that override the config's fields, and your own networks. Among
                them, `modules` is a dict of more networks for your loss to train.
            hidden: The default networks have hidden layers of these sizes. Default: (256, 256).
            critic_hidden: A default critic has hidden layers of these sizes; none uses hidden.
                Default: None.
            activation: One of tanh, relu, elu, silu, gelu, mish. The default networks use this
                activation function. Default: 'relu'.
            layer_norm: The default networks have a LayerNorm before each activation. Default:
                False.
            critic_layer_norm: A default critic has a LayerNorm before each activation; none
                follows layer_norm. Default: None.
            cnn: One of auto, nature, images. Convolutions go by the size (auto), are DQN's
                (nature), or skip boards (images). Default: 'auto'.
            optimizer: One of adam, adamw, rmsprop. This optimizer trains the networks; it may
                be a function of their parameters. Default: 'adam'.
            lr: The optimizers take their steps with this learning rate. Default: 0.0003.
            weight_decay: The optimizer uses this weight decay; none keeps its own: 0.01 for
                adamw, or else 0. Default: None.
            lr_schedule: One of constant, linear, cosine, adaptive. The learning rate follows
                this schedule, or a function from progress to a factor. Default: 'constant'.
            schedules: Each real-valued option that is named here follows the schedule given for
                it. Default: {}.
            schedule_steps: The schedules span this many steps; none spans the first call of
                learn. Default: None.
            normalize_obs: Box observations are standardised by their running mean and variance.
                Default: True.
            obs_clip: Standardised observations are clipped to this size; none turns clipping
                off. Default: 5.0.
            flatten_obs: Your modules get a Dict or Tuple observation as one tensor. Default:
                True.
            policy_obs: The policy sees only these keys of a Dict observation; none shows it
                all. Default: None.
            critic_obs: A critic sees only these keys of a Dict observation; none shows it all.
                Default: None.
            precision: One of float32, tf32, bfloat16. The networks' products have this
                precision on a GPU; weights and losses stay float32. Default: 'float32'.
            use_masks: The agent follows the action masks of the environment or the data.
                Default: True.
            batch_size: Each minibatch has this many transitions. Default: 256.
            max_grad_norm: Each optimizer's gradient is clipped to this norm; none turns
                clipping off. Default: None.
            mmap_dir: The replay buffer keeps its rows on disk in this folder; none keeps them
                in memory. Default: None.
            gamma: Future rewards are discounted by this factor for each step. Default: 0.99.
            tau: Each move takes the target networks this share of the way to their networks.
                Default: 0.005.
            reward_scale: Rewards are multiplied by this factor before the critics learn them.
                Default: 1.0.
            critic_lr: The critics have this learning rate; none uses lr. Default: None.
            held_out: This share of the episodes is kept out of training, to measure errors on.
                Default: 0.05.
            action_bound: One of tanh, clip. This function brings the policy's output within ±1.
                Default: 'tanh'.
            alpha: The conservative term has this weight in the critics' loss. Default: 10.0.
            candidates: The conservative term samples this many actions from each of its three
                sources. Default: 10.
            n_critics: This many critics are trained, and the lowest of their values counts.
                Default: 2.
            policy_lr: The policy has this learning rate; none uses lr. Default: None.
            temperature: The entropy has this weight at the start. Default: 1.0.
            target_entropy: The temperature aims at this entropy of actions in ±1; none is minus
                their size. Default: None.
        """

class ReBRAC(_ReBRAC):
    def __init__(
        self,
        source: Any,
        config: ReBRACConfig | None = None,
        *,
        seed: int | None = None,
        device: torch.device | str | None = None,
        engine: Literal["auto", "native", "graph", "torch"] = "auto",
        init_from: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        policy: torch.nn.Module | None = None,
        critics: Sequence[torch.nn.Module] | None = None,
        modules: Mapping[str, torch.nn.Module] | None = None,
        hidden: tuple[int, ...] = (256, 256, 256),
        critic_hidden: tuple[int, ...] | None = None,
        activation: Activation = "relu",
        layer_norm: bool = False,
        critic_layer_norm: bool | None = True,
        cnn: Literal["auto", "nature", "images"] = "auto",
        optimizer: OptimizerChoice = "adam",
        lr: float = 0.001,
        weight_decay: float | None = None,
        lr_schedule: Schedule = "constant",
        schedules: Mapping[str, Schedule] = {},
        schedule_steps: int | None = None,
        normalize_obs: bool = True,
        obs_clip: float | None = 5.0,
        flatten_obs: bool = True,
        policy_obs: tuple[str, ...] | None = None,
        critic_obs: tuple[str, ...] | None = None,
        precision: Literal["float32", "tf32", "bfloat16"] = "float32",
        use_masks: bool = True,
        batch_size: int = 1024,
        max_grad_norm: float | None = None,
        mmap_dir: str | None = None,
        gamma: float = 0.99,
        tau: float = 0.005,
        reward_scale: float = 1.0,
        critic_lr: float | None = None,
        held_out: float = 0.05,
        action_bound: Literal["tanh", "clip"] = "tanh",
        n_critics: int = 2,
        policy_delay: int = 2,
        exploration_std: float = 0.1,
        target_std: float = 0.2,
        target_noise_clip: float = 0.5,
        policy_penalty: float = 0.01,
        critic_penalty: float = 0.01,
    ) -> None:
        """TD3+BC with deeper, normalised critics, whose target also stays near the logged actions.

        `policy=` gives actions before tanh, and each of `critics=` takes (obs, action). Both
        see normalised observations, and actions scaled to ±1.

        Args:
            source: Offline, a Dataset. Online: a gymnasium id, "module:factory", an Env, a function
                that makes one, a VectorEnv, a simulator with rsl_rl's interface, a compiled
                library's path, or (observation_space, action_space) if you collect your own data.
            config: The algorithm's options. None takes its defaults.
            seed: The seed of all of the agent's randomness. None draws one.
            device: None is a simulator's own, and otherwise the CPU. Under torchrun, "cuda" is the
                rank's own card.
            engine: "auto" is native on the CPU and the graph engine on CUDA, where those serve.
            init_from: A checkpoint or a run folder, whose weights and normalisers start this run.
                It may be another algorithm's, if this one can act as its policy does.
            distributed: Under torchrun, all ranks train this agent together.
            **options: Values that override the config's fields, and your own networks. Among
                them, `modules` is a dict of more networks for your loss to train.
            hidden: The default networks have hidden layers of these sizes. Default: (256, 256,
                256).
            critic_hidden: A default critic has hidden layers of these sizes; none uses hidden.
                Default: None.
            activation: One of tanh, relu, elu, silu, gelu, mish. The default networks use this
                activation function. Default: 'relu'.
            layer_norm: The default networks have a LayerNorm before each activation. Default:
                False.
            critic_layer_norm: A default critic has a LayerNorm before each activation; none
                follows layer_norm. Default: True.
            cnn: One of auto, nature, images. Convolutions go by the size (auto), are DQN's
                (nature), or skip boards (images). Default: 'auto'.
            optimizer: One of adam, adamw, rmsprop. This optimizer trains the networks; it may
                be a function of their parameters. Default: 'adam'.
            lr: The optimizers take their steps with this learning rate. Default: 0.001.
            weight_decay: The optimizer uses this weight decay; none keeps its own: 0.01 for
                adamw, or else 0. Default: None.
            lr_schedule: One of constant, linear, cosine, adaptive. The learning rate follows
                this schedule, or a function from progress to a factor. Default: 'constant'.
            schedules: Each real-valued option that is named here follows the schedule given for
                it. Default: {}.
            schedule_steps: The schedules span this many steps; none spans the first call of
                learn. Default: None.
            normalize_obs: Box observations are standardised by their running mean and variance.
                Default: True.
            obs_clip: Standardised observations are clipped to this size; none turns clipping
                off. Default: 5.0.
            flatten_obs: Your modules get a Dict or Tuple observation as one tensor. Default:
                True.
            policy_obs: The policy sees only these keys of a Dict observation; none shows it
                all. Default: None.
            critic_obs: A critic sees only these keys of a Dict observation; none shows it all.
                Default: None.
            precision: One of float32, tf32, bfloat16. The networks' products have this
                precision on a GPU; weights and losses stay float32. Default: 'float32'.
            use_masks: The agent follows the action masks of the environment or the data.
                Default: True.
            batch_size: Each minibatch has this many transitions. Default: 1024.
            max_grad_norm: Each optimizer's gradient is clipped to this norm; none turns
                clipping off. Default: None.
            mmap_dir: The replay buffer keeps its rows on disk in this folder; none keeps them
                in memory. Default: None.
            gamma: Future rewards are discounted by this factor for each step. Default: 0.99.
            tau: Each move takes the target networks this share of the way to their networks.
                Default: 0.005.
            reward_scale: Rewards are multiplied by this factor before the critics learn them.
                Default: 1.0.
            critic_lr: The critics have this learning rate; none uses lr. Default: None.
            held_out: This share of the episodes is kept out of training, to measure errors on.
                Default: 0.05.
            action_bound: One of tanh, clip. This function brings the policy's output within ±1.
                Default: 'tanh'.
            n_critics: This many critics are trained, and the lowest of their values counts.
                Default: 2.
            policy_delay: The policy is updated once for this many updates of the critics.
                Default: 2.
            exploration_std: Exploration adds noise of this standard deviation to actions scaled
                to ±1. Default: 0.1.
            target_std: Noise of this standard deviation is added to the action in the critics'
                target. Default: 0.2.
            target_noise_clip: The noise on the action in the critics' target is clipped to this
                size. Default: 0.5.
            policy_penalty: The distance to the logged action has this weight in the policy's
                loss. Default: 0.01.
            critic_penalty: The distance to the logged next action has this weight in the
                critics' target. Default: 0.01.
        """
