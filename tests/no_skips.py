"""In CI a skipped test is a failed one, so that nothing goes untested for want of a dependency."""

import os

import pytest


def _refuse_skip(report):
    if report.skipped and os.environ.get("CI") and "gpu" not in getattr(report, "keywords", ()):
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
        report.outcome, report.longrepr = "failed", f"Only a test marked `gpu` may skip in CI. {reason}"
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))
