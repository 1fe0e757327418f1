"""How often the interval of `--seeds` covers the truth, in simulation: python -m bench.coverage"""

import numpy as np

from fastrl.runs.summary import score_interval

TRIALS, EPISODES = 2000, 10
# The deviations of a seed's skill, an episode's difficulty, and a single return.
SOURCES = {"Seeds": (1, 0.1, 0.3), "Episodes": (0.05, 1, 0.1), "Single returns": (0.1, 0.1, 1)}


def coverage(seeds: int, deviations: tuple[float, ...], skewed: bool) -> float:
    random, covered = np.random.default_rng(0), 0

    def draw(*shape: int) -> np.ndarray:
        return random.exponential(1, shape) - 1 if skewed else random.normal(0, 1, shape)

    for _ in range(TRIALS):
        parts = draw(seeds, 1), draw(1, EPISODES), draw(seeds, EPISODES)
        _, low, high = score_interval(sum(x * y for x, y in zip(deviations, parts, strict=True)))
        covered += low < 0 < high
    return covered / TRIALS


if __name__ == "__main__":
    for name, deviations in SOURCES.items():
        cases = [(3, False), (5, False), (10, False), (3, True)]
        print(f"| {name} |", *(f"{coverage(n, deviations, x):.1%} |" for n, x in cases))
