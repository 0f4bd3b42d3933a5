"""Summaries of a column that merge exactly."""

from feedline._stats._summaries import Counts, Extent, Moments, Several, Summary, merged, order_statistics, quantiles

__all__ = ["Counts", "Extent", "Moments", "Several", "Summary", "merged", "order_statistics", "quantiles"]
