"""The state in any checkpoint that a user may name."""

import io
import pickle
from typing import Any

from feedline._storage import Location
from feedline._support.extras import require
from feedline.errors import ConfigError, SourceNotFoundError
from feedline.runs._checkpoints import Checkpoint
from feedline.runs._state import decode_state
from feedline.runs._store import CheckpointStore

_TORCH_STARTS = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")
"""Of torch.save's two formats."""
_PICKLE_START = b"\x80"


def load_state(location: Location, *, allow_pickle: bool, **naming: Any) -> Any:
    """Of a checkpoint's folder, of a single file, or of the newest in a `CheckpointStore` with this `naming`.

    A file holds a `Checkpoint`'s data or, with `allow_pickle`, what Ray Train, Orca or RaySGD pickled.
    """
    if not location.exists():
        raise SourceNotFoundError(f"There is no checkpoint at {location}: the path does not exist.")
    if not location.fs.isfile(location.path):
        newest = CheckpointStore(location, **naming).latest()
        return (newest or Checkpoint.read(location)).state(allow_pickle=allow_pickle)
    data = location.read_bytes()
    # A safetensors file begins with its header's length, which may be any number, and then the header.
    if data[8:10] == b'{"' or not data.startswith((_PICKLE_START, *_TORCH_STARTS)):
        return decode_state(data, f"The checkpoint {location}", allow_pickle=allow_pickle)
    if not allow_pickle:
        raise ConfigError(
            f"{location} is a pickle, and loading one runs code. If you trust it, pass allow_pickle=True."
        )
    if data.startswith(_TORCH_STARTS):
        return require("torch", "torch").load(io.BytesIO(data), map_location="cpu", weights_only=False)
    return pickle.loads(data)
