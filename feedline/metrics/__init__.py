"""Metrics that merge exactly across batches and workers."""

from feedline.metrics._accumulators import Histogram as Histogram, Mean as Mean, RocAuc as RocAuc, Variance as Variance

__all__: list[str] = []
