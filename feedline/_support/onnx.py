"""The one way to ONNX Runtime: it reports to nobody, and a graph reads no file."""

import os
from typing import Any

from feedline._support.extras import require
from feedline.errors import ConfigError

_EXTERNAL_DATA_KEY = b"location"
"""A tensor that lies in another file names it under this key, so a graph without these bytes has no such tensor."""


def import_runtime() -> Any:
    """The module `onnxruntime`. Its official builds upload usage events unless told not to before they load."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtime = require("onnxruntime", "runtime")
    runtime.disable_telemetry_events()  # in case the user's program has loaded it already
    return runtime


def open_session(graph: bytes) -> Any:
    """An `InferenceSession` that runs on its caller's thread, so threads and forked processes may share it."""
    if _EXTERNAL_DATA_KEY in graph:
        raise ConfigError("This ONNX graph may refer to other files, and Feedline opens only one that is whole.")
    runtime = import_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # They keep memory for each size of batch.
    options.log_severity_level = 4  # Its errors are raised as well.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    try:
        return runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # Its errors have no base of their own.
        raise ConfigError(f"ONNX Runtime {runtime.__version__} cannot open this graph: {error}") from error
