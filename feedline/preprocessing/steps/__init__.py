"""Join, derive and filter. Each looks at one row at a time, so it gives the same on any engine and for one record."""

from feedline.preprocessing.steps._config import JoinConfig as JoinConfig, StepConfig as StepConfig
from feedline.preprocessing.steps._settling import check_steps as check_steps, settle_steps as settle_steps
from feedline.preprocessing.steps._source import (
    PASSES as PASSES,
    SteppedSource as SteppedSource,
    with_steps as with_steps,
    without_steps as without_steps,
)
from feedline.preprocessing.steps._steps import Steps as Steps
