"""Libraries that only some features need."""

import importlib
from typing import Any

_PACKAGES = {
    "minari": '"minari[hdf5,arrow]" pillow',
    "ale_py": "ale-py opencv-python-headless",
    "gymnasium_robotics": "gymnasium-robotics",
    "onnxscript": "onnx onnxscript",
    "imageio_ffmpeg": "imageio-ffmpeg",
}


def needed(module: str, purpose: str) -> Any:
    """Imports an optional module, or raises an ImportError that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        library = module.partition(".")[0]
        command = f"pip install {_PACKAGES.get(library, library)}"
        raise ImportError(f"{purpose} needs {library}: {command}") from None
