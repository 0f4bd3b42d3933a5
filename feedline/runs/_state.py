"""Nested tensors, arrays and plain values as one safetensors file, whose header holds their structure as JSON."""

import collections
import json
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline._support.extras import loaded, require
from feedline.errors import CacheError, ConfigError

VERSION = 1

_SEQUENCES: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {"dict": dict, "OrderedDict": collections.OrderedDict, "Counter": collections.Counter}


def encode_state(state: Any, *, allow_pickle: bool = False) -> bytes:
    """Each tensor is stored under its path, so a flat `state_dict` gives an ordinary safetensors file."""
    import safetensors.numpy

    encoder = _Encoder(allow_pickle)
    header = json.dumps({"version": VERSION, "state": encoder.encode(state, "")})
    return safetensors.numpy.save(encoder.arrays, metadata={"feedline": header})


def decode_state(data: bytes, where: object, *, allow_pickle: bool = False) -> Any:
    """The inverse of `encode_state`, with tensors on the CPU. Runs no code unless `allow_pickle`."""
    import safetensors.numpy

    try:
        header = json.loads(json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]["feedline"])
        if header["version"] > VERSION:
            raise CacheError(f"{where} was written by a newer Feedline. Upgrade Feedline to open it.")
        arrays = safetensors.numpy.load(data)
        return _Decoder(arrays, where, allow_pickle).decode(header["state"])
    except (CacheError, ConfigError):
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RuntimeError, safetensors.SafetensorError) as error:
        raise CacheError(f"{where} is damaged, or was not written by Feedline: {error!r}") from error


class _Encoder:
    """JSON's own scalars and lists stand for themselves. Anything else becomes an object with a `type`."""

    def __init__(self, allow_pickle: bool) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._allow_pickle = allow_pickle

    def encode(self, value: Any, path: str) -> Any:
        torch = loaded("torch")
        kind = type(value).__name__
        if isinstance(value, np.ma.MaskedArray) or (self._allow_pickle and _is_subclass_of_plain(value)):
            return self._pickled(value, path)
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject and not value.dtype.fields:
            return {"type": "array" if isinstance(value, np.ndarray) else "scalar", **self._array(value, path)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if torch and isinstance(value, torch.Tensor):
            return self._tensor(torch, value, path)
        if isinstance(value, Mapping):
            items = [[self.encode(key, path), self.encode(item, f"{path}/{key}")] for key, item in value.items()]
            encoded = {"type": kind if kind in _MAPPINGS else "dict", "items": items}
            # Modules read their versions from this attribute of a `state_dict`.
            return encoded | ({"modules": self.encode(value._metadata, path)} if hasattr(value, "_metadata") else {})
        if isinstance(value, list | tuple | set | frozenset):
            items = [self.encode(item, f"{path}/{index}") for index, item in enumerate(value)]
            if isinstance(value, list):
                return items
            return {"type": kind if kind in _SEQUENCES else "tuple", "items": items}
        if isinstance(value, bytes):
            return {"type": "bytes", **self._array(np.frombuffer(value, np.uint8), path)}
        if type(value).__module__.startswith(("tensorflow", "keras")) and hasattr(value, "numpy"):
            return self.encode(value.numpy(), path)
        return self._pickled(value, path)

    def _pickled(self, value: Any, path: str) -> dict[str, Any]:
        if self._allow_pickle:
            pickler = getattr(loaded("ray"), "cloudpickle", pickle)
            return {"type": "pickle", **self._array(np.frombuffer(pickler.dumps(value), np.uint8), path)}
        raise ConfigError(
            f"A checkpoint holds tensors, arrays and plain values, but {path.lstrip('/')!r} is a "
            f"{type(value).__name__}. Save its state_dict() instead or, in a training function's checkpoints, pass "
            "allow_pickle=True."
        )

    def _tensor(self, torch: Any, tensor: Any, path: str) -> dict[str, Any]:
        dense = tensor.detach().cpu().to_dense().contiguous()
        encoded = {"type": "tensor", "sparse_dims": tensor.sparse_dim() if tensor.is_sparse else 0}
        if dense.is_floating_point() and dense.dtype not in (torch.float16, torch.float32, torch.float64):
            encoded["bits_of"] = str(dense.dtype).removeprefix("torch.")  # NumPy lacks this type.
            dense = dense.view(torch.int16 if dense.itemsize == 2 else torch.uint8)
        return encoded | self._array(dense.numpy(), path)

    def _array(self, value: Any, path: str) -> dict[str, Any]:
        array = np.asarray(value, order="C")
        name = path.removeprefix("/")
        while name in self.arrays or name == "__metadata__":
            name += "+"
        if array.dtype.kind in "biuf" and array.dtype.isnative and array.itemsize <= 8:
            self.arrays[name] = array
            return {"name": name}
        self.arrays[name] = np.frombuffer(array.tobytes(), np.uint8)
        return {"name": name, "dtype": array.dtype.str, "shape": array.shape}


def _is_subclass_of_plain(value: Any) -> bool:
    """Such as a `defaultdict`, a named tuple or an `IntEnum`, which without a pickle come back as their base."""
    plain = (int, float, str, list, *_SEQUENCES.values(), *_MAPPINGS.values())
    return isinstance(value, plain) and type(value) not in (bool, np.float64, np.str_, *plain)


class _Decoder:
    def __init__(self, arrays: dict[str, np.ndarray], where: object, allow_pickle: bool) -> None:
        self._arrays = arrays
        self._where = where
        self._allow_pickle = allow_pickle

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        kind = node["type"]
        if kind in _SEQUENCES:
            return _SEQUENCES[kind](self.decode(node["items"]))
        if kind in _MAPPINGS:
            mapping = _MAPPINGS[kind](dict(self.decode(node["items"])))
            if "modules" in node and kind == "OrderedDict":
                mapping._metadata = self.decode(node["modules"])
            return mapping
        array = self._arrays[node["name"]]
        if "dtype" in node:
            array = np.frombuffer(array, node["dtype"]).reshape(node["shape"])
        if kind == "tensor":
            torch = require("torch", "torch")
            tensor = torch.from_numpy(array.copy())
            tensor = tensor.view(getattr(torch, node["bits_of"])) if "bits_of" in node else tensor
            return tensor.to_sparse(node["sparse_dims"]) if node["sparse_dims"] else tensor
        if kind == "pickle":
            if not self._allow_pickle:
                raise ConfigError(
                    f"{self._where} holds a pickled object, and loading one runs code. "
                    "If you trust it, pass allow_pickle=True."
                )
            return pickle.loads(array.tobytes())
        if kind == "bytes":
            return array.tobytes()
        return array[()] if kind == "scalar" else array.copy()
