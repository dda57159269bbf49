"""What all oracle tests share: the build folder, and the rule that nothing is skipped in CI."""

import os
from collections.abc import Generator
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
Report = pytest.TestReport | pytest.CollectReport


@pytest.fixture(scope="session")
def build() -> Path:
    """The folder that holds `redco` and the `*_tool` programs."""
    return ROOT / os.environ.get("REDCO_BUILD", "build")


def fail_if_skipped_in_ci(report: Report) -> Report:
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{reason} (a skip is a failure when CI=true)"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, Report, Report]:
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report() -> Generator[None, Report, Report]:
    return fail_if_skipped_in_ci((yield))
