"""`--jit-shard`: keeping one part of what was selected."""

import pytest

from jitconform.model.shard import Shard
from jitconform.plugin.items import id_of, target_of


class Sharding:
    def __init__(self, shard: Shard) -> None:
        self._shard = shard

    # Last, so that the parts are equal after `-k` and the like have had their say.
    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        # Ordinary tests are dealt apart, so that `merge` can tell from the results alone that no cell is missing.
        ours, ordinary = [item for item in items if target_of(item)], [item for item in items if not target_of(item)]
        kept = {ours[at] for at in self._shard.share_of([id_of(item) for item in ours])}
        kept |= {ordinary[at] for at in self._shard.share_of([item.nodeid for item in ordinary])}
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]
