"""An environment of one's own: dispatching a battery against a changing price.

docs/own-environment.md takes it from the first run to serving.
"""

import csv
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

HOURS = 48
DISCHARGE_KW, CHARGE_KW = -50.0, 20.0
EFFICIENCY = 0.95  # each way
LOAD_KW = 30.0


def _one(low: float, high: float, size: int = 1) -> spaces.Box:
    return spaces.Box(low, high, (size,), np.float32)


class Battery(gym.Env):
    """Each hour, buy or sell power. The reward is the saving on a site's bill."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(self, capacity_kwh: float = 200.0, render_mode: str | None = None) -> None:
        self.capacity_kwh, self.render_mode = capacity_kwh, render_mode
        self.action_space = _one(DISCHARGE_KW, CHARGE_KW)
        self.observation_space = spaces.Dict(
            charge=_one(0, capacity_kwh), price=_one(0, 1), clock=_one(-1, 1, 2)
        )
        self.hour, self.charge, self.surge, self.bill = 0, 0.0, 0.0, 0.0

    @property
    def price(self) -> float:
        """For a kWh: low at night, high in the evening, and never quite as expected."""
        return float(np.clip(0.2 + 0.1 * np.cos(np.pi * (self.hour - 18) / 12) + self.surge, 0, 1))

    def _observe(self) -> dict[str, Any]:
        angle = np.pi * self.hour / 12
        parts = {
            "charge": [self.charge],
            "price": [self.price],
            "clock": [np.cos(angle), np.sin(angle)],
        }
        return {name: np.array(values, np.float32) for name, values in parts.items()}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.hour, self.charge, self.surge, self.bill = 0, 0.0, self.np_random.normal(0, 0.02), 0.0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        kw = float(action[0])
        stored = kw * EFFICIENCY if kw > 0 else kw / EFFICIENCY
        stored = min(max(stored, -self.charge), self.capacity_kwh - self.charge)
        bought = stored / EFFICIENCY if stored > 0 else stored * EFFICIENCY
        cost = bought * self.price
        self.bill += cost + LOAD_KW * self.price
        self.hour, self.charge = self.hour + 1, self.charge + stored
        self.surge = 0.8 * self.surge + self.np_random.normal(0, 0.015)
        return self._observe(), -cost, False, False, {"bill": self.bill, "moved_kwh": abs(stored)}

    def render(self) -> Any:
        """Two bars: the charge in green, and the price in orange."""
        picture = np.full((120, 160, 3), 250, np.uint8)
        for left, share, colour in (
            (20, self.charge / self.capacity_kwh, (0, 158, 115)),
            (90, min(self.price / 0.4, 1), (230, 159, 0)),
        ):
            picture[10:110, left : left + 50] = 225
            picture[110 - round(100 * share) : 110, left : left + 50] = colour
        return picture

    # With these two, and the wrapper's, a run resumes in the middle of an episode.

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("hour", "charge", "surge", "bill")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class Wear(gym.Wrapper):
    """Cycling costs money, and a little more as the battery ages. Age outlasts an episode."""

    cycles = 0.0

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.cycles += info["moved_kwh"] / (2 * self.unwrapped.capacity_kwh)
        cost = info["moved_kwh"] * (0.01 + 0.005 * np.tanh(self.cycles / 3000))
        return obs, reward - cost, terminated, truncated, info

    def state_dict(self) -> dict[str, Any]:
        return {"cycles": self.cycles}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.cycles = state["cycles"]


def make(capacity_kwh: float = 200.0, render_mode: str | None = None) -> gym.Env:
    return Wear(gym.wrappers.TimeLimit(Battery(capacity_kwh, render_mode), HOURS))


def rule(obs: dict[str, Any]) -> Any:
    """Charges while power is cheap, and sells while it is dear."""
    price = obs["price"][0]
    return np.array(
        [CHARGE_KW if price < 0.13 else DISCHARGE_KW if price > 0.25 else 0], np.float32
    )


def log_rule(path: str, days: int = 300, noise_kw: float = 10.0) -> None:
    """As a site would log it: named columns, an id for each run, and no end flags."""
    env, random = make(), np.random.default_rng(0)
    with Path(path).open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "charge", "price", "clock_0", "clock_1", "kw", "reward"])
        for run in range(days * 24 // HOURS):
            obs, _ = env.reset(seed=run)
            for _ in range(HOURS):
                kw = np.clip(rule(obs) + random.normal(0, noise_kw), DISCHARGE_KW, CHARGE_KW)
                following, reward, *_ = env.step(kw)
                writer.writerow([run, *obs["charge"], *obs["price"], *obs["clock"], *kw, reward])
                obs = following
