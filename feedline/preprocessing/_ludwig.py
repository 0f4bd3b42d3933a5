"""Lets a Ludwig config through: its keys that describe Ludwig's own models are set aside, with one warning."""

from collections.abc import Mapping
from typing import Any

from feedline._support.messages import warn

IGNORED_TOP_KEYS = {
    *("combiner", "model_type", "hyperopt", "ludwig_version", "base_model", "prompt", "adapter", "generation"),
    *("quantization", "model_parameters"),
}
IGNORED_FEATURE_KEYS = {
    *("encoder", "decoder", "loss", "tied", "proc_column", "active", "reduce_input", "reduce_dependencies"),
    *("dependencies", "calibration", "threshold", "top_k", "clip", "num_classes", "input_size", "augmentation"),
    "default_validation_metric",
}
IGNORED_FEATURE_PREPROCESSING_KEYS = {
    *("computed_fill_value", "computed_outlier_fill_value", "cache_encoder_embeddings", "padding_symbol"),
    *("unknown_symbol", "ngram_size", "compute_idf", "prompt", "infer_image_num_channels", "requires_equal_dimensions"),
    *("num_classes", "infer_image_num_classes", "mode", "prefetch_size", "lazy_cache_dir"),
}
IGNORED_PREPROCESSING_KEYS = {"global_max_sequence_length"}
IGNORED_TRAINER_KEYS = {
    *("optimizer", "learning_rate_scheduler", "learning_rate_scaling", "gradient_clipping"),
    *("gradient_accumulation_steps", "regularization_type", "regularization_lambda", "should_shuffle"),
    *("eval_batch_size", "eval_steps", "evaluate_training_set", "validation_field"),
    *("effective_batch_size", "max_batch_size", "bucketing_field", "checkpoints_per_epoch", "skip_all_evaluation"),
    *(
        "increase_batch_size_on_plateau",
        "increase_batch_size_on_plateau_patience",
        "increase_batch_size_on_plateau_rate",
    ),
    *("increase_batch_size_eval_metric", "increase_batch_size_eval_split", "compile"),
    *("enable_gradient_checkpointing", "enable_profiling", "profiler", "layers_to_freeze_regex"),
    *("type", "decay", "decay_rate", "decay_steps", "staircase", "learning_rate_warmup_epochs"),
    *("reduce_learning_rate_on_plateau", "reduce_learning_rate_on_plateau_patience"),
}
RENAMED_TRAINER_KEYS = {"train_steps": "max_steps", "steps_per_checkpoint": "checkpoint_every"}
_RENAMED_METRICS = {"root_mean_squared_error": "rmse", "mean_squared_error": "rmse", "mean_absolute_error": "mae"}
_IGNORED_METRICS = (
    *("hits_at_k", "accuracy_micro", "specificity", "last_accuracy", "edit_distance", "perplexity", "error"),
    *("mean_absolute_percentage_error", "root_mean_squared_percentage_error", "char_error_rate", "word_error_rate"),
    *("next_token_perplexity", "bleu", "rouge"),
)


def without_model_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    ignored: dict[str, None] = {}

    def strip(section: Any, keys: set[str], prefix: str = "") -> Any:
        if not isinstance(section, Mapping):
            return section  # validation will say what is wrong with it
        ignored.update(dict.fromkeys(prefix + key for key in section if key in keys and key != "active"))
        # YAML gives None for a heading with nothing under it.
        return {key: value for key, value in section.items() if key not in keys and (value is not None or prefix)}

    def feature(entry: Any, *, output: bool = False) -> Any:
        entry = strip(entry, IGNORED_FEATURE_KEYS - {"threshold"} if output else IGNORED_FEATURE_KEYS)
        if isinstance(entry, dict) and "preprocessing" in entry:
            entry["preprocessing"] = strip(entry["preprocessing"], IGNORED_FEATURE_PREPROCESSING_KEYS, "preprocessing.")
        return entry

    result = strip(config, IGNORED_TOP_KEYS)
    for section in ("input_features", "output_features"):
        if isinstance(result.get(section), list):
            active = (each for each in result[section] if not isinstance(each, Mapping) or each.get("active", True))
            result[section] = [feature(each, output=section == "output_features") for each in active]
    if isinstance(result.get("defaults"), Mapping):
        result["defaults"] = {kind: feature(entry) for kind, entry in result["defaults"].items()}
    if "preprocessing" in result:
        result["preprocessing"] = strip(result["preprocessing"], IGNORED_PREPROCESSING_KEYS, "preprocessing.")
    if "backend" in result:
        result["backend"] = strip(result["backend"], {"loader"}, "backend.")
    if isinstance(result.get("trainer"), Mapping):
        metric = str(result["trainer"].get("validation_metric"))
        foreign = {"validation_metric"} if metric in _IGNORED_METRICS else set()
        trainer = strip(result["trainer"], IGNORED_TRAINER_KEYS | foreign, "trainer.")
        if metric in _RENAMED_METRICS:
            trainer["validation_metric"] = _RENAMED_METRICS[metric]
        # In Ludwig, 0 and null turn these off.
        given = {key: value for key, value in trainer.items() if value or key not in RENAMED_TRAINER_KEYS}
        result["trainer"] = {RENAMED_TRAINER_KEYS.get(key, key): value for key, value in given.items()}
    if ignored:
        message = f"These keys describe Ludwig's models, and are ignored: {', '.join(ignored)}."
        warn(message)
    return result
