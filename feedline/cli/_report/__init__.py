"""The HTML report. `_survey` measures prepared data, `_figures` stores that in the run, and `_page` draws the run."""
