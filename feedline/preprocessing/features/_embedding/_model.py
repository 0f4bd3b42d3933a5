"""Sentence-embedding models: finding one's files, and running it. Only data is read, never a model's code or pickle."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pydantic

from feedline._execution import local_cpus
from feedline._storage import Location, checksum, redact
from feedline._support.extras import require
from feedline._support.hashing import json_digest
from feedline._support.onnx import open_session
from feedline._support.options import Options
from feedline.errors import ConfigError, MissingExtraError
from feedline.preprocessing.features._embedding._bert import bert_graph
from feedline.preprocessing.features._lists import lengths_of
from feedline.preprocessing.features._pretrained import pretrained_ids

_TOKENIZER, _CONFIG, _WEIGHTS = "tokenizer.json", "config.json", "model.safetensors"
_GRAPHS = ("onnx/model.onnx", "model.onnx")
_MODULES, _POOLING = "modules.json", "1_Pooling/config.json"
_LIMITS = {
    "sentence_bert_config.json": "max_seq_length",
    "tokenizer_config.json": "model_max_length",
    _CONFIG: "max_position_embeddings",
}
_POOLINGS = {"mean": "mean", "mean_tokens": "mean", "cls": "cls", "cls_token": "cls"}
_OPENING = threading.Lock()


def _known_file(name: str) -> str:
    """A stored preprocessor must not be able to name any other."""
    if name not in (_TOKENIZER, _CONFIG, _WEIGHTS, *_GRAPHS):
        raise ValueError(f"{name!r} is none of a model's files")
    return name


class ModelVersion(Options):
    """All that a preprocessor keeps of its model: enough to find the same one again, and to notice any other."""

    name: str
    """As the config gave it."""
    folder: str | None
    revision: str | None = pydantic.Field(pattern="^[0-9a-f]{40}$")
    checksums: dict[Annotated[str, pydantic.AfterValidator(_known_file)], str]
    pooling: Literal["mean", "cls"]
    max_tokens: pydantic.PositiveInt

    @classmethod
    def find(cls, name: str) -> ModelVersion:
        """What is in that folder now, or the newest revision of that name on the Hub."""
        with _naming(name):
            path = Path(os.path.expanduser(name))
            local = path.is_dir() or path.is_absolute() or name.startswith(".")
            folder = path.absolute() if local else _snapshot(name)
            graph = next((each for each in _GRAPHS if (folder / each).is_file()), None)
            if graph is None and not (folder / _WEIGHTS).is_file():
                raise ValueError(f"there is no {' or '.join((*_GRAPHS, _WEIGHTS))} in {folder}")
            files = [_TOKENIZER, graph] if graph else [_TOKENIZER, _CONFIG, _WEIGHTS]
            limits = [_settings(folder / file).get(key) for file, key in _LIMITS.items()]
            return cls(
                name=name,
                folder=str(folder) if local else None,
                revision=None if local else folder.name,
                checksums={file: checksum((folder / file).read_bytes()) for file in files},
                pooling=_pooling(folder),
                max_tokens=int(min(filter(None, limits), default=512)),
            )

    @property
    def content(self) -> str:
        """A digest of what decides the vectors, wherever the model came from."""
        return json_digest([self.checksums, self.pooling, self.max_tokens])

    def portable_files(self, run: Location | None) -> dict[str, bytes]:
        """The graph and the tokenizer, by their names in an exported run. They are read from `run`, if given."""
        names = [f"embedding-{self.content}.{ending}" for ending in ("onnx", "json")]
        with _naming(self.name):
            if run is not None:
                return {name: (run / name).read_bytes() for name in names}
            files = {file: self._read(file) for file in self.checksums}
            graph = next((files[each] for each in _GRAPHS if each in files), None)
            graph = graph or bert_graph(json.loads(files[_CONFIG]), files[_WEIGHTS])
            return dict(zip(names, (graph, files[_TOKENIZER]), strict=True))

    def open(self, run: Location | None = None) -> EmbeddingModel:
        """The model, which a process opens once."""
        with _OPENING:
            return _open(self, run)

    def __hash__(self) -> int:
        return hash(self.content)

    def _read(self, file: str) -> bytes:
        if self.folder is None:
            with _hub() as hub:
                path = Path(hub.hf_hub_download(self.name.partition("@")[0], file, revision=self.revision))
        else:  # A project may have moved with its model, and a worker may have started elsewhere.
            path = Path(self.name if os.path.isdir(self.name) else self.folder, file)
        if not path.is_file():
            raise ValueError(f"there is no {path}. A run needs its model where it was, and an exported run has its own")
        if checksum(data := path.read_bytes()) != self.checksums[file]:
            raise ValueError(f"{path} has changed since the preprocessor was fitted. Put it back, or train again")
        return data


class EmbeddingModel:
    """Each text goes through alone and on one thread, so neither its neighbours nor the cores change a bit of it."""

    def __init__(self, version: ModelVersion, graph: bytes, tokenizer: bytes) -> None:
        self._version, self._session, self._tokenizer = version, open_session(graph), tokenizer.decode()
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._output = self._session.get_outputs()[0].name
        self.size: int = len(self._vector(self._tokenize(pa.array(["a"]), version.max_tokens)[0]))

    def embed(self, texts: pa.Array, max_tokens: int) -> np.ndarray:
        """(texts, size), each of length 1."""
        with _naming(self._version.name):
            rows = self._tokenize(texts, min(max_tokens, self._version.max_tokens))
            if len(rows) == 1:
                return self._vector(rows[0])[None]
            with ThreadPoolExecutor(local_cpus(), "feedline-embedding") as pool:
                return np.fromiter(pool.map(self._vector, rows), (np.float32, self.size), len(rows))

    def _tokenize(self, texts: pa.Array, max_tokens: int) -> list[np.ndarray]:
        lists = pretrained_ids(texts, self._tokenizer, max_tokens)
        return np.split(lists.flatten().to_numpy().astype(np.int64), lengths_of(lists).cumsum())[:-1]

    def _vector(self, ids: np.ndarray) -> np.ndarray:
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        (states,) = self._session.run([self._output], {name: given[name][None] for name in self._inputs})
        if states.shape[:-1] != (1, len(ids)):
            raise ValueError(f"its graph's first output has the shape {states.shape}, not a vector for each token")
        vector = states[0, 0] if self._version.pooling == "cls" else states[0].mean(axis=0)
        return (vector / max(np.sqrt(np.square(vector).sum()), 1e-12)).astype(np.float32)


@lru_cache(maxsize=4)
def _open(version: ModelVersion, run: Location | None) -> EmbeddingModel:
    graph, tokenizer = version.portable_files(run).values()
    with _naming(version.name):
        return EmbeddingModel(version, graph, tokenizer)


@lru_cache(maxsize=8)
def _snapshot(name: str) -> Path:
    """The Hub client's folder for the revision, which it is named after. Offline, it is the last that was fetched."""
    repository, _, revision = name.partition("@")
    without_bars = require("huggingface_hub.utils", "embeddings").disable_progress_bars
    with _hub() as hub, without_bars():  # They show even where there is nothing to fetch.
        fetch = partial(hub.snapshot_download, repository, revision=revision or None)
        folder = Path(fetch(allow_patterns=[_TOKENIZER, _MODULES, _POOLING, *_LIMITS, *_GRAPHS]))
        if not any((folder / each).is_file() for each in _GRAPHS):
            fetch(revision=folder.name, allow_patterns=[_WEIGHTS])
        return folder


def _settings(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.is_file() else {}


def _pooling(folder: Path) -> Any:
    """As sentence-transformers would, which takes the mean for a model that is not one of its own."""
    for module in _settings(folder / _MODULES):
        if module["type"].rpartition(".")[2] not in ("Transformer", "Pooling", "Normalize"):
            raise ValueError(f"it has the module {module['type']!r}, which Feedline does not run")
    settings: Mapping[str, Any] = _settings(folder / _POOLING)
    flags = [key.removeprefix("pooling_mode_") for key, on in settings.items() if on and "pooling_mode_" in key]
    mode = str(settings.get("pooling_mode") or " and ".join(flags) or "mean")
    if mode not in _POOLINGS:
        raise ValueError(f"it pools by {mode}, and Feedline only by the mean or the first token")
    return _POOLINGS[mode]


@contextlib.contextmanager
def _hub() -> Iterator[Any]:
    hub = require("huggingface_hub", "embeddings")
    try:
        yield hub
    except Exception as error:  # the Hub's client has many kinds
        raise ValueError(f"it is no folder, and Hugging Face's Hub did not give it: {error}") from None


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except (MissingExtraError, MemoryError):
        raise
    except Exception as error:  # The files are anybody's, and each library that reads them has errors of its own.
        reason = f"it needs {error}" if isinstance(error, KeyError) else str(error).strip().partition("\n")[0]
        raise ConfigError(redact(f"Cannot use the embedding_model {name!r}: {reason.rstrip('.')}.")) from None
