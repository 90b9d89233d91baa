"""Which of the collected items run: by depth, framework, device and dtype, and then by shard."""

import pytest

from jitconform import backends
from jitconform.api.building import several
from jitconform.model import dtypes
from jitconform.model.depth import DEPTHS, Depth
from jitconform.model.shard import Shard
from jitconform.plugin.items import CellItem, id_of, runs_on
from jitconform.plugin.settings import Settings


class Selection:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._collected: list[pytest.Item] = []

    def left_out(self, session: pytest.Session) -> list[str]:
        """Return the ids of the items on this run's devices that an option, the depth or a node id did not select."""
        selected, devices = set(session.items), self._settings.devices
        others = (item for item in self._collected if item not in selected)
        return [id_of(item) for item in others if (target := runs_on(item)) and target.device in devices]

    def note(self, report: pytest.CollectReport) -> None:
        self._collected += [node for node in report.result if isinstance(node, pytest.Item)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        kept: list[pytest.Item] = []
        dropped: list[pytest.Item] = []
        for item in items:
            (kept if self._wanted(item) else dropped).append(item)
            if (target := runs_on(item)) and (reason := backends.why_missing(target.framework)):
                item.add_marker(pytest.mark.skip(reason=reason))
        if dropped:
            config.hook.pytest_deselected(items=dropped)
            items[:] = kept

    def _wanted(self, item: pytest.Item) -> bool:
        target, settings = runs_on(item), self._settings
        if target is None:
            return True
        dtype = dtypes.name(item.cell.dtype) if isinstance(item, CellItem) else None
        if settings.depth < _least_depth(item, dtype) or (settings.cards and dtype is None):
            return False
        in_dtypes = not settings.dtypes or dtype in settings.dtypes
        return target.framework in settings.frameworks and target.device in settings.devices and in_dtypes


class Sharding:
    def __init__(self, shard: Shard) -> None:
        self._shard = shard

    # This hook runs last, so that the shards are still equal after `-k` and the like have deselected items.
    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        # Ordinary tests are sharded separately, so that `merge` can tell from the results alone that no cell is
        # missing.
        ours, ordinary = [item for item in items if runs_on(item)], [item for item in items if not runs_on(item)]
        kept = {ours[at] for at in self._shard.share_of([id_of(item) for item in ours])}
        kept |= {ordinary[at] for at in self._shard.share_of([item.nodeid for item in ordinary])}
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


def _least_depth(item: pytest.Item, dtype: str | None) -> Depth:
    least = Depth.SMOKE
    for mark in item.iter_markers("jit_depth"):
        named = several(mark.kwargs.get("dtypes", ()))
        is_valid = len(mark.args) == 1 and mark.args[0] in list(DEPTHS) and mark.kwargs.keys() <= {"dtypes"}
        if not is_valid or not all(name in dtypes.NAMES for name in named):
            raise pytest.UsageError(
                f"{item.nodeid}: the mark jit_depth takes one of {', '.join(DEPTHS)}, and dtypes= the names of dtypes"
            )
        if not named or dtype in named:
            least = max(least, DEPTHS[mark.args[0]])
    return least
