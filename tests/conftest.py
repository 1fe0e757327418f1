import json
import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from fastrl._extension import core

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=core.simd_levels())
def simd_level(request):
    before = core.simd_level()
    core.set_simd_level(request.param)
    yield request.param
    core.set_simd_level(before)


@pytest.fixture(params=["native", "torch"])
def engine(request):
    return request.param


@pytest.fixture
def set_threads():
    yield torch.set_num_threads
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def return_vectors():
    if not (folder := os.environ.get("FASTRL_TEST_DATA")):
        pytest.skip("FASTRL_TEST_DATA doesn't name the folder of outside test data")
    return json.loads((Path(folder) / "return_vectors.json").read_text())
