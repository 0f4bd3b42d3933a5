"""Reading a model's output, and metrics that merge exactly across batches and workers. None of it needs torch."""

from feedline.metrics._accumulators import Mean as Mean
from feedline.metrics._calibration import Interval as Interval
from feedline.metrics._catalog import (
    AUC as AUC,
    AUROC as AUROC,
    MAE as MAE,
    MSE as MSE,
    R2 as R2,
    RMSE as RMSE,
    Accuracy as Accuracy,
    AveragePrecision as AveragePrecision,
    BalancedAccuracy as BalancedAccuracy,
    BinaryAccuracy as BinaryAccuracy,
    BinaryCrossEntropy as BinaryCrossEntropy,
    CategoricalAccuracy as CategoricalAccuracy,
    CategoricalCrossEntropy as CategoricalCrossEntropy,
    F1Score as F1Score,
    KLDivergence as KLDivergence,
    Poisson as Poisson,
    Precision as Precision,
    Recall as Recall,
    SparseCategoricalAccuracy as SparseCategoricalAccuracy,
    SparseCategoricalCrossEntropy as SparseCategoricalCrossEntropy,
    Top5Accuracy as Top5Accuracy,
    TopKAccuracy as TopKAccuracy,
)
from feedline.metrics._decoder import Decoder as Decoder, task_for as task_for
from feedline.metrics._figures import ANOTHER as ANOTHER, OTHER as OTHER
from feedline.metrics._metric import Metric as Metric
from feedline.metrics._metric_set import MetricSet as MetricSet, including as including, named_metrics as named_metrics
from feedline.metrics._readers import Reader as Reader
from feedline.metrics._scores import Detail as Detail, Scores as Scores, baseline_scores as baseline_scores
from feedline.metrics._tasks import Task as Task
from feedline.metrics._uncertainty import Estimate as Estimate

__all__: list[str] = []
