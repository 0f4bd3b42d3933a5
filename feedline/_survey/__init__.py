"""Measures prepared data, for the report and for the warning of a column that gives the target away."""

from feedline._survey._axes import Axis, Distribution, Labels, fitted_axis
from feedline._survey._leaks import leaks, warn_of_leaks
from feedline._survey._tally import Plan, Tally, explained_shares

__all__ = [
    "Axis",
    "Distribution",
    "Labels",
    "Plan",
    "Tally",
    "explained_shares",
    "fitted_axis",
    "leaks",
    "warn_of_leaks",
]
