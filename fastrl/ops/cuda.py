"""The CUDA kernels: loading them, and trusting each family on a device only after a trial there."""

import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from fastrl._extension import core

_DEVICE_TYPE = "cuda"  # the tests' emulator runs on "cpu"
_verdicts: dict[tuple[str, torch.device], bool] = {}


@cache
def library() -> core.CudaLibrary | str:
    """Returns the library of CUDA kernels, or the reason why there is none."""
    path = Path(core.__file__).with_name("_cuda_kernels.so")
    if not path.exists():
        return "fastrl was built without nvcc"
    try:
        return core.CudaLibrary(str(path))
    except RuntimeError as error:
        return f"fastrl's CUDA kernels can't be loaded ({error})"


def plain(*tensors: Tensor | None) -> bool:
    """Whether a kernel may work on their memory, with nothing for autograd to record."""
    return all(
        type(x) in (Tensor, torch.nn.Parameter)
        and not (x.requires_grad and torch.is_grad_enabled())
        for x in tensors
        if x is not None
    )


def calls(device: torch.device) -> core.CudaCalls:
    """Returns the kernels' launchers, on torch's current stream for this device."""
    loaded = library()
    assert not isinstance(loaded, str)
    stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0
    return core.CudaCalls(loaded, device.index or 0, stream)


def supports(family: str, device: torch.device, trial: Callable[[torch.device], bool]) -> bool:
    """Whether a family of kernels works on this device. Where it doesn't, this warns once.

    `trial` runs once, and waits for the device.
    """
    if device.type != _DEVICE_TYPE:
        return False
    if (verdict := _verdicts.get((family, device))) is not None:
        return verdict
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return False  # a graph can't hold the trial
    loaded = library()
    problem, told = loaded, any(not verdict for verdict in _verdicts.values())
    if not isinstance(loaded, str):
        _verdicts[family, device], told = True, False  # for the trial's own calls
        try:
            with torch.no_grad():
                wrong = "" if trial(device) else "gave a wrong result"
        except (RuntimeError, ValueError) as error:
            wrong = f"failed ({error})"
        except BaseException:
            del _verdicts[family, device]
            raise
        problem = wrong and f"the kernels for {family} {wrong} in their trial on {device}"
    _verdicts[family, device] = not problem
    if problem and not told:
        warnings.warn(f"{problem}, so torch operations stand in: right, but slower", stacklevel=2)
    return not problem


def agree(ours: object, reference: object) -> bool:
    try:
        torch.testing.assert_close(ours, reference, rtol=1e-4, atol=1e-4, check_device=False)
    except AssertionError:
        return False
    return True
