"""A run's folder and its checkpoints. They open without any training framework."""

from feedline.runs._checkpoints import Checkpoint as Checkpoint
from feedline.runs._folder import (
    CHECKPOINTS as CHECKPOINTS,
    PREPROCESSOR as PREPROCESSOR,
    RECORD as RECORD,
    REPORT as REPORT,
    WEIGHTS as WEIGHTS,
    StoredRun as StoredRun,
    read_record as read_record,
)
from feedline.runs._loading import load_state as load_state
from feedline.runs._model import (
    model_entry as model_entry,
    model_keys as model_keys,
    open_model as open_model,
    restore as restore,
)
from feedline.runs._seen_rows import SeenRows as SeenRows
from feedline.runs._state import decode_state as decode_state, encode_state as encode_state
from feedline.runs._store import CheckpointStore as CheckpointStore
from feedline.runs._writer import RunWriter as RunWriter

__all__: list[str] = []
