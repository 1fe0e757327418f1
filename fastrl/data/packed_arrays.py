"""Arrays as RLlib packs them: pickled, compressed with LZ4 and written in base64.

Nothing is unpickled. `pickletools` lists the opcodes, from which only inert records are built: a
name stays text, and a call stays a note of its arguments. The arrays are then made from the dtype,
the shape and the bytes in those notes.
"""

import base64
import pickletools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._extras import needed
from fastrl.data.columns import MOST_COLUMNS
from fastrl.data.inferred_spaces import require_few_levels
from fastrl.data.log import CHUNK_BYTES, require_loadable

PACKED = "BCJNG"  # how an LZ4 frame begins, in base64
_LITERAL = re.compile(r"(SHORT_)?BIN(UNICODE|BYTES)8?|BYTEARRAY8|BININT[12]?|LONG1|BINFLOAT|NONE")
_CONSTANTS = {"NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_PASSED_OVER = ("PROTO", "FRAME", "READONLY_BUFFER", "STOP")
_KNOWN = re.compile(
    r"numpy\.(dtype|ndarray|_?core\.(multiarray\._reconstruct|numeric\._frombuffer))"
    r"|ray\.cloudpickle\.\w+\._numpy_frombuffer|collections\.OrderedDict"
)


class _Refused(ValueError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"holds {what}, and fastrl reads only plain arrays of numbers from a pickle, which it "
            "never loads: have RLlib write the file with output_compress_columns=[]"
        )


@dataclass(eq=False, repr=False)
class _Call:
    name: str
    arguments: Any
    state: Any = None


def unpacked(name: str, text: str) -> dict[str, NDArray[Any]]:
    """Returns the array, or those in a dict or a tuple under names such as `obs/arm`.

    The message of a ValueError goes on from the column's name.
    """
    arrow, arrays = needed("pyarrow", "RLlib's JSON"), dict[str, NDArray[Any]]()
    try:
        source = arrow.BufferReader(base64.b64decode(text, validate=True))
        stream, data = arrow.CompressedInputStream(source, "lz4"), bytearray()
        while chunk := stream.read(CHUNK_BYTES):
            data += chunk
            if len(data) > 64 * CHUNK_BYTES:
                require_loadable(3 * len(data), len(data))
        if not data.startswith(b"\x80"):
            raise _Refused("data that is no pickle, as Ray wrote before 0.8")
        pending = [(name, _described(bytes(data)), 0)]
        for name, value, depth in pending:
            if not isinstance(value, dict | tuple):
                arrays[name] = _array(value)
                continue
            require_few_levels(depth)
            parts = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(f"{name}/{key}", part, depth + 1) for key, part in parts]
            if len(pending) > MOST_COLUMNS:
                raise _Refused(f"more than {MOST_COLUMNS:,} arrays")
    except _Refused:
        raise
    except (ValueError, OSError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"is damaged, or is no array that RLlib has packed: {error}") from None
    return arrays


def _described(data: bytes) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}

    def popped(first: int) -> tuple[Any, ...]:
        items, stack[first:] = tuple(stack[first:]), []
        return items

    for opcode, argument, _ in pickletools.genops(data):
        match code := opcode.name:
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])  # type: ignore[index]
            case "MARK":
                marks.append(len(stack))
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(popped(marks.pop() if code == "TUPLE" else -int(code[-1])))
            case "EMPTY_DICT":
                stack.append({})
            case "SETITEM" | "SETITEMS":
                items = popped(marks.pop() if code == "SETITEMS" else -2)
                if not isinstance(stack[-1], dict) or {type(x) for x in items[::2]} - {str}:
                    raise _Refused("a dict whose keys aren't text")
                stack[-1].update(zip(items[::2], items[1::2], strict=True))
            case "GLOBAL" | "STACK_GLOBAL":
                name = ".".join(str(argument).split() if argument else popped(-2))
                if not _KNOWN.fullmatch(name):
                    raise _Refused(f"a pickled {name!r:.60}")
                stack.append(name)
            case "REDUCE":
                name, arguments = popped(-2)
                stack.append({} if name == "collections.OrderedDict" else _Call(name, arguments))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case _ if code in _CONSTANTS or _LITERAL.fullmatch(code):
                stack.append(_CONSTANTS.get(code, argument))
            case _ if code not in _PASSED_OVER:
                raise _Refused(f"pickled objects (opcode {code})")
    return stack.pop()


def _array(call: Any) -> NDArray[Any]:
    """Builds the array that a pickle's call describes.

    NumPy describes an array in one way up to pickle's protocol 4, and in another from 5.
    """
    dtype: Any
    data: Any
    axes: Any = None
    if isinstance(call, _Call) and call.name.endswith("_frombuffer"):
        data, dtype, shape, order, axes = (*call.arguments, None)[:5]
    elif isinstance(call, _Call) and call.name.endswith("_reconstruct"):
        _, shape, dtype, fortran, data = call.state
        order = "F" if fortran else "C"
    else:
        raise _Refused("a pickled value that is no array")
    code, byte_order = dtype.arguments[0], dtype.state[1]
    if not re.fullmatch(r"[<>|=][biuf][1248]", spelled := "".join((byte_order, code))):
        raise _Refused(f"an array of dtype {code!r:.20}")
    array = np.frombuffer(data, spelled).reshape(shape, order="F" if order == "F" else "C")
    return array if axes is None else array.transpose(axes)
