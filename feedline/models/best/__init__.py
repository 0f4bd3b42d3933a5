"""Trees and networks, bagged over folds and blended on their out-of-fold predictions."""

from feedline.models.best._model import Blend as Blend
