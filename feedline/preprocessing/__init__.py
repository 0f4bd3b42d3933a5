"""The config, the feature types, and the preprocessor that is fitted from them."""

from feedline.preprocessing._census import Census as Census
from feedline.preprocessing._config import (
    ColumnsConfig as ColumnsConfig,
    Config,
    FeatureConfig as FeatureConfig,
    PreprocessingConfig as PreprocessingConfig,
    TypeDefaults as TypeDefaults,
    build_features as build_features,
)
from feedline.preprocessing._converting import TextConverter as TextConverter
from feedline.preprocessing._display import features_in_words as features_in_words, features_table as features_table
from feedline.preprocessing._encoding import (
    ROW as ROW,
    Encoder as Encoder,
    submit_encoders as submit_encoders,
    tensor_column as tensor_column,
)
from feedline.preprocessing._front import infer_config, read
from feedline.preprocessing._frozen import (
    UNKNOWN_NOTE as UNKNOWN_NOTE,
    frozen_config as frozen_config,
    unknown_category_notes as unknown_category_notes,
)
from feedline.preprocessing._gaps import directions as directions
from feedline.preprocessing._inference import (
    FIRST_INFERENCE_VERSION as FIRST_INFERENCE_VERSION,
    INFERENCE_VERSION as INFERENCE_VERSION,
    resolve as resolve,
    resolve_and_stage as resolve_and_stage,
)
from feedline.preprocessing._ludwig import (
    IGNORED_FEATURE_KEYS as IGNORED_FEATURE_KEYS,
    IGNORED_FEATURE_PREPROCESSING_KEYS as IGNORED_FEATURE_PREPROCESSING_KEYS,
    IGNORED_PREPROCESSING_KEYS as IGNORED_PREPROCESSING_KEYS,
    IGNORED_TOP_KEYS as IGNORED_TOP_KEYS,
    IGNORED_TRAINER_KEYS as IGNORED_TRAINER_KEYS,
    RENAMED_TRAINER_KEYS as RENAMED_TRAINER_KEYS,
)
from feedline.preprocessing._natural import lossless_types as lossless_types
from feedline.preprocessing._parser import Parser as Parser, has_column as has_column
from feedline.preprocessing._passes import (
    DATA_SECTIONS as DATA_SECTIONS,
    Sources as Sources,
    balance_rows as balance_rows,
    fit_preprocessor as fit_preprocessor,
    sample_rows as sample_rows,
    split_rows as split_rows,
    splitter_for as splitter_for,
    stage_sources as stage_sources,
    steps_for as steps_for,
    unfitted_features as unfitted_features,
)
from feedline.preprocessing._preprocessor import Preprocessor
from feedline.preprocessing._raw import (
    RawColumns as RawColumns,
    cast_losslessly as cast_losslessly,
    telling_values as telling_values,
)
from feedline.preprocessing._staging import Observer as Observer, Staged as Staged, stage as stage
from feedline.preprocessing.features import Feature, FeatureOptions, TensorSpec, register_feature
from feedline.preprocessing.features._base import FEATURES as FEATURES
from feedline.preprocessing.steps import (
    JoinConfig as JoinConfig,
    StepConfig as StepConfig,
    Steps as Steps,
    with_steps as with_steps,
    without_steps as without_steps,
)

__all__ = [
    "Config",
    "Feature",
    "FeatureOptions",
    "Preprocessor",
    "TensorSpec",
    "infer_config",
    "read",
    "register_feature",
]
