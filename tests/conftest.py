"""Ends a run with one line on what its skipped tests need."""

import re

# A skip's reason, and what to call the thing that is missing. Any other skip is a case that does not apply.
NEEDS = [
    (r"could not import '(\w+)", r"the Python package \1"),
    (r"needs .*\bshared\b", "../shared"),
    (r"got empty parameter set", "model files from outside the repository"),
    (r"(\w+) is not set", r"\1"),
    (r"needs (.*)", r"\1"),
]


def need_of(report):
    _file, _line, reason = report.longrepr
    return next((found.expand(name) for pattern, name in NEEDS if (found := re.search(pattern, reason))), None)


def pytest_terminal_summary(terminalreporter):
    needs = sorted(set(filter(None, map(need_of, terminalreporter.stats.get("skipped", [])))))
    if needs:
        terminalreporter.write_line(f"Left out: the tests that need {'; '.join(needs)}. See docs/testing.md.")
