"""Model types: their contract, their registry, and the built-in ones."""

from typing import TYPE_CHECKING

import lazy_loader

from feedline.metrics import Scores, baseline_scores
from feedline.models._made_up import sample_inputs as sample_inputs
from feedline.models._model import Model, ModelOptions, Training, translate_load_errors as translate_load_errors
from feedline.models._onnx import ONNX_TYPE as ONNX_TYPE
from feedline.models._registry import (
    DEFAULT_TYPE as DEFAULT_TYPE,
    MODELS as MODELS,
    as_section as as_section,
    check_installed as check_installed,
    check_section as check_section,
    create_model,
    pack,
    parse_section as parse_section,
    register_model,
    unpack,
)
from feedline.models._settings import TrainerSettings as TrainerSettings
from feedline.models._standings import Standings as Standings
from feedline.models._torch import (
    USER_TYPE as USER_TYPE,
    TorchModel,
    UserModel as UserModel,
    as_model as as_model,
    checked_module as checked_module,
    import_creator as import_creator,
    is_module as is_module,
)
from feedline.models._worker import StopTraining as StopTraining
from feedline.models.best import Blend as Blend
from feedline.models.gbm import BoostedTrees as BoostedTrees
from feedline.models.network import NetworkV1 as NetworkV1

if TYPE_CHECKING:
    from feedline.models._losses import reader_for as reader_for, weight_of as weight_of
    from feedline.models._objective import Objective
    from feedline.models.network._network import DefaultNetwork

__all__ = [
    "DefaultNetwork",
    "Model",
    "ModelOptions",
    "Objective",
    "Scores",
    "TorchModel",
    "Training",
    "baseline_scores",
    "create_model",
    "pack",
    "register_model",
    "unpack",
]

__getattr__, _, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "network._network": ["DefaultNetwork"],
        "_objective": ["Objective"],
        "_losses": ["reader_for", "weight_of"],
    },
)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
