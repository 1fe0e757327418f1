"""Help and mistakes in flags import no torch. Each test needs a process that has none yet."""

import json
import subprocess
import sys

import pytest

from fastrl.algorithms.registry import ALGORITHMS
from fastrl.cli.commands import COMMANDS

EXIT_CODES = {
    "--help": 0,
    "--version": 0,
    **{f"{command} --help": 0 for command in COMMANDS},
    **{f"train {algorithm} --help": 0 for algorithm in ALGORITHMS},
    "tune ppo --help": 0,
    "": 2,
    "trian": 2,
    "train pppo CartPole-v1": 2,
    "train ppo CartPole-v1 --gama 0.9": 2,
    "train ppo CartPole-v1 --config some.toml --learning-rate 0.1": 2,
    "train ppo CartPole-v1 --gamma": 2,
    "train ppo CartPole-v1 --gamma x": 2,
    "train ppo CartPole-v1 --hidden 8 4 --lr-schedule linear --seeds 0-2 --env-kwargs {": 2,
    "tune ppo CartPole-v1 --trails 3": 2,
    "resume run --lr x": 2,
    "eval run --nonsense": 2,
}
RUN_EACH = """
import contextlib, io, json, sys
sys.argv[0] = "bin/fastrl"
from fastrl.cli.main import main

found = {}
for command in sys.argv[1:]:
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            code = main(command.split())
    except SystemExit as stop:
        code = stop.code
    found[command] = [code, [x for x in ("torch", "numpy", "gymnasium") if x in sys.modules]]
print(json.dumps(found))
"""


def python(code, *arguments):
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_help_and_mistakes_import_no_torch_numpy_or_gymnasium():
    found = json.loads(python(RUN_EACH, *EXIT_CODES))
    assert found == {command: [code, []] for command, code in EXIT_CODES.items()}


@pytest.mark.parametrize("module", [["-m", "fastrl"], ["-mfastrl"]])
def test_the_module_is_the_command_too(module):
    words = [sys.executable, "-X", "importtime", *module, "train", "ppo", "--help"]
    result = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "fastrl.cli.main" in result.stderr
    assert "torch" not in result.stderr


def test_a_program_has_everything_once_it_has_imported_fastrl():
    found = python("import fastrl, torch; print(torch.ops.fastrl.solve, 'PPO' in vars(fastrl))")
    assert found.split() == ["fastrl.solve", "True"]
