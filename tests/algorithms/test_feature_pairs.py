"""Every pair of features works, or is refused by name. feature_pairs.py has their table."""

import json
import os
import socket
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import pytest
from algorithms import feature_pairs
from algorithms.feature_pairs import ALGORITHMS, FEATURES, case_of

# An algorithm and its features. The user's networks replace the default cell and convolutions, and
# views and hindsight put the observation in a Dict, so there are cases with and without each.
RUN = "schedules resume init_from export"
WORKING = [
    f"ppo memory masks mixed modules views images workers {RUN}",
    "ppo memory masks mixed networks modules images resume",
    "ppo networks views",
    f"ppo memory masks mixed networks modules views images workers ranks {RUN}",
    f"dqn masks modules views images priorities hindsight {RUN}",
    f"dqn masks networks modules images priorities n_step {RUN}",
    "dqn networks views hindsight",
    "dqn views n_step",
]
# What is refused alone is refused with any other feature.
REFUSED = {
    "dqn memory": "memory.*PPO, A2C and TRPO",
    "dqn memory networks": "is recurrent, and only PPO, A2C and TRPO can have memory",
    "dqn mixed": "DQN needs Discrete actions, got Dict",
    "dqn workers": "only PPO, A2C and TRPO collect in workers",
    "dqn ranks": "distributed.* serves PPO, A2C and TRPO",
    "dqn hindsight n_step": "hindsight needs n_step=1",
}
ON_RANKS = [x for x in WORKING if "ranks" in x.split()]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_pair_is_tried_or_listed_as_refused(algorithm):
    working, refused = (
        [set(case.names) for case in map(case_of, texts) if case.algorithm == algorithm]
        for texts in (WORKING, REFUSED)
    )
    names = [name for name, feature in FEATURES.items() if algorithm in feature.algorithms]
    assert not [
        pair
        for pair in map(set, combinations(names, 2))
        if any(pair <= x for x in working) == any(x <= pair for x in refused)
    ]


@pytest.mark.parametrize("text", [x for x in WORKING if x not in ON_RANKS])
def test_features_work_together(text):
    case_of(text).check()


@pytest.mark.parametrize(("text", "message"), REFUSED.items())
def test_a_refusal_names_its_cause(text, message):
    with pytest.raises((ValueError, TypeError), match=message):
        case_of(text).make()


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """The folder and the output of one launch, whose two ranks try all of their cases."""
    folder, script = tmp_path_factory.mktemp("ranks"), Path(feature_pairs.__file__)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = "--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"
    paths = [*map(str, script.parents[1:3]), os.environ.get("PYTHONPATH", "")]
    settings = {"PYTHONPATH": os.pathsep.join(paths), "GLOO_SOCKET_IFNAME": "lo"}
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *meeting
    ended = subprocess.run(
        [*torchrun, script, *ON_RANKS],
        cwd=folder,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=200,
    )
    return folder, ended.stdout + ended.stderr


@pytest.mark.parametrize("text", ON_RANKS)
def test_features_work_together_on_two_ranks(launch, text):
    folder, output = launch
    files = [folder / f"faults-{rank}.json" for rank in (0, 1)]
    each = [json.loads(file.read_text()) if file.exists() else {} for file in files]
    faults = [x.get(text, output) for x in each]
    assert faults == [None, None], "\n".join(map(str, faults))
