"""Which parts of the plugin a process needs: a runner, an xdist worker, or the one that the user started."""

import pytest

from jitconform.plugin.collection import Collection
from jitconform.plugin.execution import Execution
from jitconform.plugin.garbage import Garbage
from jitconform.plugin.settings import Settings
from jitconform.plugin.sharding import Sharding
from jitconform.worker import child


def parts(config: pytest.Config) -> dict[str, object]:
    server = config.pluginmanager.get_plugin(child.PLUGIN_NAME)
    settings: Settings = server.settings if isinstance(server, child.Server) else Settings.of(config)
    found: dict[str, object] = {"collection": Collection(settings), "execution": Execution(config, settings)}
    found["garbage"] = Garbage()
    if server:
        return found

    from jitconform.plugin.recording import Recording
    from jitconform.plugin.termination import Termination
    from jitconform.plugin.workers import Controller, Worker

    if settings.shard:
        found["sharding"] = Sharding(settings.shard)
    if hasattr(config, "workerinput"):
        return found | {"worker": Worker(settings)}
    recording = Recording(config, settings)
    return found | {"recording": recording, "controller": Controller(recording, settings), "termination": Termination()}
