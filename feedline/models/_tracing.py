"""A torch module as an ONNX graph that takes any number of rows."""

from __future__ import annotations

import contextlib
import copy
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from feedline._support.extras import require
from feedline._support.onnx import import_runtime
from feedline._support.torch import Tensor, nn, torch
from feedline.errors import ConfigError

_OPSET = 20


class _Positional(nn.Module):
    """Takes and gives tensors by position, since a column's name need not be one that a graph accepts."""

    def __init__(self, module: nn.Module, names: list[str], outputs_of: Callable[[Any], Mapping[str, Tensor]]) -> None:
        super().__init__()
        self.module, self.names, self.outputs_of = module, names, outputs_of

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self.outputs_of(self.module(dict(zip(self.names, tensors, strict=True)))).values())


def to_onnx(
    module: nn.Module, batch: Mapping[str, np.ndarray], outputs_of: Callable[[Any], Mapping[str, Tensor]]
) -> bytes:
    """The graph of `module` in evaluation mode, for inputs like those of `batch`. `outputs_of` orders its result."""
    import_runtime()  # before anything else can load it with its telemetry on
    require("onnxscript", "torch")
    positional = _Positional(copy.deepcopy(module).cpu(), list(batch), outputs_of).eval()
    try:
        with _silenced(), torch.no_grad():
            program = torch.onnx.export(
                positional,
                ([torch.from_numpy(tensor) for tensor in batch.values()],),
                input_names=[f"input_{index}" for index in range(len(batch))],
                dynamic_shapes=([{0: torch.export.Dim.DYNAMIC}] * len(batch),),
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise ConfigError(f"The module {type(module).__name__} cannot be exported to ONNX: {_cause(error)}") from error
    assert program is not None
    _remove_source_names(program.model)
    return program.model_proto.SerializeToString()


def _remove_source_names(model: Any) -> None:
    """The exporter notes the paths and lines of the source code, and takes over its names."""
    require("onnx_ir.passes.common", "torch").ClearMetadataAndDocStringPass()(model)
    graph = model.graph
    inner = [*graph.initializers.values(), *(value for node in graph.all_nodes() for value in node.outputs)]
    for index, value in enumerate(inner):
        value.name = f"feedline_{index}"
    for index, node in enumerate(graph.all_nodes()):
        node.name = f"{node.op_type}_{index}"
    for value in (*graph.inputs, *inner):
        value.metadata_props.clear()


def _cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip().partition("\n\n")[0][:600]


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """The exporter prints pages about its own workings, even when it succeeds."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)
