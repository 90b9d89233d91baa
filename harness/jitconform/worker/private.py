"""The one use of pytest's private API. tests/plugin/test_ordinary_pytest.py fails if it moves."""

import pytest


def tear_down(item: pytest.Item, next_item: pytest.Item | None) -> None:
    """Finalise the fixtures that `next_item` does not share, in a process that is not running `item`.

    The teardown hook cannot be used: other plugins' implementations expect a setup to have run.
    """
    item.session._setupstate.teardown_exact(next_item)
