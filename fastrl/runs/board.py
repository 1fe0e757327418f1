"""A run's metrics and options, for TensorBoard."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastrl._extras import needed

_GROUPS = {
    **dict.fromkeys(("episodes", "episode_return", "episode_length", "obs_clipped"), "rollout"),
    **dict.fromkeys(("seconds", "iteration", "updates"), "time"),
}
_COMPARED = ("eval/return", "rollout/episode_return")  # beside the options, in the table of runs


def tag_of(column: str) -> str:
    """The tag of a column of metrics.csv. TensorBoard groups the charts by its first part."""
    if column.startswith("eval_"):
        return column.replace("_", "/", 1)
    return column if "/" in column else f"{_GROUPS.get(column, 'train')}/{column}"


class Board:
    def __init__(self, path: Path, first_step: int, options: Mapping[str, Any]) -> None:
        """Opens the log, and hides what an earlier run has written from `first_step` on."""
        needed("tensorboard", "tensorboard=True")
        torch_board = needed("torch.utils.tensorboard", "tensorboard=True")
        self._writer = torch_board.SummaryWriter(path, purge_step=first_step)
        self.close = self._writer.close
        shown = {
            name: x if isinstance(x, int | float | str) else str(x) for name, x in options.items()
        }
        # `add_hparams` would put them in a run of their own, apart from the curves.
        for summary in torch_board.summary.hparams(shown, dict.fromkeys(_COMPARED, 0)):
            self._writer.file_writer.add_summary(summary, first_step)

    def log(self, row: Mapping[str, float]) -> None:
        for column, value in row.items():
            if column != "steps" and not math.isnan(value):
                self._writer.add_scalar(tag_of(column), value, row["steps"])
