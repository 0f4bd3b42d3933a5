"""The model types that are one torch module. Nothing here imports torch until a module is made."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import pkgutil
import sys
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from feedline._support.extras import loaded, require
from feedline.errors import ConfigError
from feedline.metrics import Decoder, Detail, Scores
from feedline.models._made_up import sample_inputs
from feedline.models._model import Batch, Model, ModelOptions, Training
from feedline.models._onnx import ONNX_TYPE, OnnxModel
from feedline.models._registry import register_model
from feedline.preprocessing import Preprocessor

USER_TYPE = "torch"

_WEIGHT_DECAY = 0.01
_TRACED_ROWS = 11


class TorchModel(Model):
    """A model type that Feedline's loop trains. Write `create_module`, and override what else it does differently.

    The user's own `optimizer_creator`, `scheduler_creator` and `loss_creator` come before this class's choices.
    """

    requires: ClassVar[Mapping[str, str]] = {"torch": "torch"}
    supports_start_from = True
    learning_rate: ClassVar[float] = 1e-3
    """Where the user sets none."""
    averages_weights: ClassVar[bool] = False
    """Whether what is validated and kept is an average of the weights over the latest steps."""

    module: Any = None
    """Set by `fit` or `load`."""
    loss: Any = None
    """The user's own, if any."""

    @abstractmethod
    def create_module(self) -> Any:
        """A new module, whose `forward` takes the input tensors by name and gives the raw outputs by name."""

    def initialize(self, module: Any, training: Training) -> None:
        """Set what a new `module` takes from the training rows. It is not called on a resume or a warm start."""

    def create_optimizer(self, module: Any, learning_rate: float) -> Any:
        """The optimizer of `module`, beginning at `learning_rate`."""
        adam = require("torch.optim", "torch").AdamW
        return adam(module.parameters(), lr=learning_rate, weight_decay=_WEIGHT_DECAY, fused=True)

    def create_scheduler(self, optimizer: Any) -> Any:
        """The scheduler of `optimizer`, or None. It is not asked for if the user has set a learning rate."""
        plateau = require("torch.optim", "torch").lr_scheduler.ReduceLROnPlateau
        return plateau(optimizer, factor=0.3, patience=1, threshold=1e-3)

    def training_outputs(self, inputs: Mapping[str, Any], row_ids: Any, key: int) -> tuple[Any, int]:
        """The module's output in a training step, and how many members' outputs follow one another in its rows.

        Args:
            inputs: The input tensors of this worker's rows.
            row_ids: Those rows' positions in the source.
            key: Of the seed and the step. What is drawn from it and `row_ids` is the same on any number of workers.
        """
        return self.module(inputs), 1

    def fit(self, training: Training) -> None:
        _guard_forks()
        training.worker.fit_module(self, training)
        self.metadata |= {"seed": training.settings.seed, "probabilities": self.objective().probabilities}

    def score(self, batch: Batch) -> dict[str, np.ndarray]:
        outputs = self.objective().outputs(self._forward(batch))
        return {name: output.detach().cpu().numpy() for name, output in outputs.items()}

    def evaluate(self, batches: Iterable[Batch], metrics: Any = None, *, detail: Detail = False) -> Scores:
        scores = Scores(self.objective(), metrics, detail=detail)
        for batch in batches:  # A user's loss and metrics take tensors.
            scores.add(self._forward(batch), batch)
        return scores

    def decoder(self) -> Decoder:
        return Decoder(self.preprocessor.outputs, self.objective().probabilities, self.metadata.get("calibration"))

    def save(self) -> Any:
        return self.module.state_dict()

    def load(self, state: Any) -> None:
        from feedline._support.randomness import seeded

        _guard_forks()
        if self.module is None:
            # With training's seed, so that whatever the module draws and does not save comes out the same.
            with seeded(self.metadata["seed"]):
                self.module = self.create_module().cpu().eval()
        self.module.load_state_dict(state)

    def export(self) -> Model:
        from feedline.models._tracing import to_onnx

        exported = OnnxModel(ONNX_TYPE, ModelOptions(), self.preprocessor)
        exported.metadata = dict(self.metadata)
        batch = sample_inputs(self.preprocessor, _TRACED_ROWS)
        exported.load({"graph": to_onnx(self.module, batch, self.objective().outputs)})
        return exported

    def unwrap(self) -> Any:
        """The module, marked with what a predictor cannot tell from it. Copies and pickles keep the marks."""
        self.module._feedline_preprocessor = self.preprocessor.digest
        self.module._feedline_probabilities = self.metadata.get("probabilities", [])
        self.module._feedline_calibration = self.metadata.get("calibration")
        return self.module

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_made_objective"}
        if self.module is not None and any(weight.is_cuda for weight in self.module.parameters()):
            state["module"] = copy.deepcopy(self.module).cpu()  # The workers that predict may have no GPU.
        return state

    def objective(self) -> Any:
        """What gives the loss of the module's output."""
        made, calibration = vars(self).get("_made_objective"), self.metadata.get("calibration")
        if made is None or made[0] is not self.loss or made[1] is not calibration:
            from feedline.models._objective import Objective

            binary_cross_entropy = require("torch", "torch").nn.BCELoss()
            implied = dict.fromkeys(self.metadata.get("probabilities", ()), binary_cross_entropy)
            objective = Objective(self.preprocessor.outputs, implied if self.loss is None else self.loss, calibration)
            made = self._made_objective = self.loss, calibration, objective
        return made[-1]

    def _forward(self, batch: Batch) -> Any:
        torch = require("torch", "torch")
        inputs = {feature.name: torch.from_numpy(batch[feature.name]) for feature in self.preprocessor.inputs}
        weight = next(self.module.parameters(), None)
        if weight is not None and weight.device.type != "cpu":
            inputs = {name: tensor.to(weight.device) for name, tensor in inputs.items()}
        with _evaluation_mode(self.module), torch.inference_mode():
            return self.module(inputs)


@register_model(USER_TYPE)
class UserModel(TorchModel):
    """A torch module of the user's own. A run stores its weights, and never its code."""

    creator: Callable[[], Any] | None = None

    @classmethod
    def of(cls, creator: Callable[[], Any] | None, preprocessor: Preprocessor) -> UserModel:
        model = cls(USER_TYPE, ModelOptions(), preprocessor)
        model.creator = creator
        return model

    def create_module(self) -> Any:
        assert self.creator is not None  # The trainer and `load` refuse to go on without one.
        return checked_module(self.creator())


def as_model(given: Any, preprocessor: Preprocessor, loss: Any = None) -> Model:
    """A fitted `Model` or a torch module, as a `Model` that is known to suit `preprocessor`."""
    if isinstance(given, Model):
        model, trained_with = copy.copy(given), given.preprocessor.digest
    elif is_module(given):
        _guard_forks()
        model = user = UserModel.of(None, preprocessor)
        user.module, user.metadata = given, {"probabilities": getattr(given, "_feedline_probabilities", [])}
        user.metadata["calibration"] = getattr(given, "_feedline_calibration", None)
        trained_with = getattr(given, "_feedline_preprocessor", preprocessor.digest)
    else:
        raise ConfigError(f"`model` must be a torch module, or what `trainer.get_model()` gives, not {given!r}.")
    if trained_with != preprocessor.digest:
        raise ConfigError(
            "This model was trained with another preprocessor, so it would misread this one's tensors. Give it the "
            "preprocessor of its training data, or open its run with feedline.load: either one reads new data."
        )
    if loss is not None:
        if not isinstance(model, TorchModel):
            raise ConfigError(f"`loss` is for torch models. The model type {model.type!r} has its own.")
        model.loss = loss
    return model


def is_module(value: Any) -> bool:
    """Nothing can be a module before torch is imported."""
    return (torch := loaded("torch")) is not None and isinstance(value, torch.nn.Module)


def checked_module(created: Any) -> Any:
    if not is_module(created):
        raise ConfigError(f"model_creator must return a torch.nn.Module, not a {type(created).__name__}.")
    return created


def import_creator(path: str) -> Callable[..., Any]:
    """The function that the user has named as `package.module:create`."""
    if os.getcwd() not in sys.path:  # As `python -m feedline` has it, but after the installed packages.
        sys.path.append(os.getcwd())
    try:
        creator = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"Cannot import the model creator {path!r} (package.module:function): {error}") from error
    if not callable(creator) or is_module(creator):
        raise ConfigError(f"{path} must be a function that takes the config and returns a torch.nn.Module.")
    return creator


class _EvaluationMode:
    """Keeps a module in evaluation mode until the last thread has done with it, then puts each part back as it was."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users: dict[int, tuple[int, list[Any]]] = {}

    def renew_lock(self) -> None:
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def __call__(self, module: Any) -> Iterator[None]:
        with self._lock:
            users, training = self._users.get(id(module)) or (0, [part for part in module.modules() if part.training])
            if training and not users:
                module.eval()
            self._users[id(module)] = users + 1, training
        try:
            yield
        finally:
            with self._lock:
                users, training = self._users.pop(id(module))
                if users > 1:
                    self._users[id(module)] = users - 1, training
                else:
                    for part in training:
                        part.training = True


_evaluation_mode = _EvaluationMode()


@functools.cache
def _guard_forks() -> None:
    """A forked child has none of OpenMP's threads, and would wait for them for ever. Nor has it a lock's holder."""
    torch = require("torch", "torch")

    def in_child() -> None:
        torch.set_num_threads(1)
        _evaluation_mode.renew_lock()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=in_child)
