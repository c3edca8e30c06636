"""Polling. Deadlines are generous, because they only bound a failure: a passing test never waits them out."""

import time

DEADLINE = 60


def wait_for(condition, what=None, *, timeout=DEADLINE, interval=0.05):
    """Return the first true result of `condition()`. An AssertionError from it counts as "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := condition():
                return last
        except AssertionError as error:
            last = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or 'a condition'}; last saw {last!r}")
        time.sleep(interval)
