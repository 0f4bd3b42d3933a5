"""Measures prepared data, for the report and for the warning of a column that gives the target away."""

from feedline._survey._axes import Axis, Distribution, Labels, fitted_axis
from feedline._survey._leaks import leak_warnings, leaks
from feedline._survey._tally import Plan, Tally, explained_shares

__all__ = [
    "Axis",
    "Distribution",
    "Labels",
    "Plan",
    "Tally",
    "explained_shares",
    "fitted_axis",
    "leak_warnings",
    "leaks",
]
