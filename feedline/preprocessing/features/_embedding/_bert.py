"""BERT's encoder as an ONNX graph, for the many models that are published as weights alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline._support.extras import require

_ARCHITECTURE = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}
_OPSET, _IR_VERSION = 23, 11


def bert_graph(config: Mapping[str, Any], weights: bytes) -> bytes:
    """From `input_ids` (1, tokens) to each token's state (1, tokens, width). With no padding, it needs no mask."""
    import safetensors.numpy

    for key, known in _ARCHITECTURE.items():
        if (found := config.get(key, known)) != known:
            raise ValueError(
                f"its {key} is {found!r}, and only a plain BERT is read from model.safetensors. "
                "Save it as ONNX first, with `optimum-cli export onnx --model NAME FOLDER`"
            )
    graph = _Graph(safetensors.numpy.load(weights), config["layer_norm_eps"])
    heads = dict.fromkeys(("q_num_heads", "kv_num_heads"), config["num_attention_heads"])

    words = graph.apply("Gather", graph.weight("embeddings.word_embeddings.weight"), "input_ids")
    by_place = graph.tensors["embeddings.position_embeddings.weight"]
    places = graph.constant(by_place + graph.tensors["embeddings.token_type_embeddings.weight"][0])
    places = graph.apply("Slice", places, graph.constant(np.array([0])), graph.apply("Shape", "input_ids", start=1))
    state = graph.add_and_norm("embeddings", words, places)
    for layer in (f"encoder.layer.{at}" for at in range(config["num_hidden_layers"])):
        projections = (graph.linear(f"{layer}.attention.self.{each}", state) for each in ("query", "key", "value"))
        attended = graph.linear(f"{layer}.attention.output.dense", graph.apply("Attention", *projections, **heads))
        state = graph.add_and_norm(f"{layer}.attention.output", attended, state)
        inner = graph.apply("Gelu", graph.linear(f"{layer}.intermediate.dense", state))
        state = graph.add_and_norm(f"{layer}.output", graph.linear(f"{layer}.output.dense", inner), state)
    return graph.serialize(state)


class _Graph:
    """Each method adds to the graph, and returns the name of its result."""

    def __init__(self, tensors: Mapping[str, np.ndarray], epsilon: float) -> None:
        self.tensors = {_plain_name(name): each.astype(np.float32, copy=False) for name, each in tensors.items()}
        self._onnx, self._epsilon = require("onnx", "embeddings"), epsilon
        self._model = self._onnx.ModelProto(ir_version=_IR_VERSION)
        self._model.opset_import.add(version=_OPSET)
        self._graph = self._model.graph

    def constant(self, array: np.ndarray) -> str:
        name = f"constant{len(self._graph.initializer)}"
        self._graph.initializer.append(self._onnx.numpy_helper.from_array(array, name))
        return name

    def weight(self, name: str) -> str:
        return self.constant(self.tensors[name])

    def apply(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"value{len(self._graph.node)}"
        self._graph.node.append(self._onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    def linear(self, module: str, values: str) -> str:
        product = self.apply("MatMul", values, self.constant(self.tensors[f"{module}.weight"].T))
        return self.apply("Add", product, self.weight(f"{module}.bias"))

    def add_and_norm(self, module: str, values: str, residual: str) -> str:
        scale, shift = (self.weight(f"{module}.LayerNorm.{each}") for each in ("weight", "bias"))
        total = self.apply("Add", values, residual)
        return self.apply("LayerNormalization", total, scale, shift, epsilon=self._epsilon)

    def serialize(self, output: str) -> bytes:
        declare, types = self._onnx.helper.make_tensor_value_info, self._onnx.TensorProto
        self._graph.name = "bert"
        self._graph.input.append(declare("input_ids", types.INT64, [1, "tokens"]))
        self._graph.output.append(declare(output, types.FLOAT, [1, "tokens", "width"]))
        return self._model.SerializeToString()


def _plain_name(name: str) -> str:
    """Older checkpoints, and those with a head, name the same tensors otherwise."""
    return name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias")
