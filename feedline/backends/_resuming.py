"""A run that is resumed keeps the types that it began with, whatever this release would infer."""

from dataclasses import replace

from feedline._storage import Location
from feedline.backends._request import Request
from feedline.errors import ConfigError
from feedline.preprocessing import FIRST_INFERENCE_VERSION, INFERENCE_VERSION, Config
from feedline.runs import CHECKPOINTS, CheckpointStore


def with_types_of(run: Location, request: Request) -> Request:
    """The request as it was for `run`'s last checkpoint, if there is one."""
    if request.fitted or not (checkpoint := CheckpointStore(run / CHECKPOINTS).latest()):
        return request
    if not (types := checkpoint.info.get("types")):  # Release 0.1.0 did not store them.
        return replace(request, inference=FIRST_INFERENCE_VERSION)
    if types["inference"] is None or types["appended"]:
        raise ConfigError(
            f"The run {run} was begun on data from an earlier preprocessor. Resume it with the same --from, "
            "or the same `preprocessor=` and `append`."
        )
    targets = [each["name"] for each in types["features"]["output_features"]]
    if types["inference"] == INFERENCE_VERSION or targets != [each.name for each in request.config.output_features]:
        return request
    config = Config.load(request.config.to_dict() | types["features"])
    return replace(request, config=config, inference=types["inference"])
