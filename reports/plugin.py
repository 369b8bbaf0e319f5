"""The pytest entry point.

It loads in every project where the package is installed, so it only declares options and
fixtures. The rest is imported once a claim is collected.
"""

import json
from collections.abc import Generator
from typing import Any

import pytest

from . import options

_PLANS = pytest.StashKey[list[str]]()


class CallArgument:
    """Stands in for an argument that the plugin makes anew for each call of a claim's test.

    Session-wide stand-ins, rather than function fixtures, are what Hypothesis accepts.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith(("_", "claim_")):
            raise AttributeError(attribute)
        return bool(self)

    def __bool__(self) -> bool:
        raise RuntimeError(f"`{self._name}` works only as an argument of a test marked @claim")


@pytest.fixture(scope="session")
def evidence() -> Any:
    """Records a claim's metrics, thresholds, samples and plots."""
    return CallArgument("evidence")


@pytest.fixture(scope="session")
def control() -> Any:
    """False, and then True in the placebo call that follows a supported claim."""
    return CallArgument("control")


@pytest.fixture(scope="session")
def rng() -> Any:
    """A numpy generator seeded by the run's seed and the claim, not by the model or order."""
    return CallArgument("rng")


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_options(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "paperclaim: a paper's claim; added by paperclaims.claim")
    config.addinivalue_line("markers", "paperclaim_scales: added by paperclaims.at_scales")
    config.stash[_PLANS] = []
    if not config.option.help and (given := _given_options(config)):
        from .settings import settings_of

        # Checked here, where a bad value is one line and not an error per collected file.
        settings_of(config)
        # With a baseline, a run that collects no claim at all may still have to fail.
        if options.on_command_line(config) or given & {"baseline", "save_baseline"}:
            _activate(config)


@pytest.hookimpl(trylast=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Let any other plugin's `model`, `seed` or `rng` override ours, whichever loaded first."""
    # pytest has no public way to do this, and keeps its table differently by version.
    manager = vars(session._fixturemanager)
    tables = [
        manager.get("_arg2fixturedefs", {}),
        *manager.get("_arg2node2fixturedefs", {}).values(),
    ]
    for definitions in (found for table in tables for found in table.values()):
        theirs = [d for d in definitions if not str(d.func.__module__).startswith("paperclaims.")]
        definitions[:] = theirs or definitions


@pytest.hookimpl(tryfirst=True)
def pytest_itemcollected(item: pytest.Item) -> None:
    if item.get_closest_marker("paperclaim"):
        _activate(item.config)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Give a worker the run's options, its seat, and a line back for its plan and progress."""
    from .workers import seat_of

    config = node.config

    def receive(message: str) -> None:
        if message.startswith("{"):
            config.stash[_PLANS].append(message)
        elif recorder := config.pluginmanager.get_plugin("paperclaims-recorder"):
            recorder.say(json.loads(message))

    channel = node.gateway.newchannel()
    channel.setcallback(receive)
    node.workerinput["paperclaims"] = {
        "options": options.read_options(config),
        "seat": seat_of(node),
        "channel": channel,
    }


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_node_collection_finished(node: Any) -> None:
    config = node.config
    if config.stash[_PLANS]:
        _activate(config)
        config.pluginmanager.get_plugin("paperclaims-recorder").expect(config.stash[_PLANS][0])


@pytest.hookimpl(optionalhook=True, wrapper=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> Generator[None, int, int]:
    """`-n auto` may count the host's cores, not those that this process is allowed."""
    count = yield
    if options.read_options(config) or any("suites" in argument for argument in config.args):
        from joblib import cpu_count

        return min(count, int(cpu_count()))
    return count


def _given_options(config: pytest.Config) -> set[str]:
    sent = getattr(config, "workerinput", {}).get("paperclaims")
    return set(sent["options"] if sent else options.read_options(config))


def _activate(config: pytest.Config) -> None:
    """Register the parts that plan, run and record claims, each where it has work to do."""
    plugins = config.pluginmanager
    if plugins.has_plugin("paperclaims-planner"):
        return
    from .execution import Executor
    from .planning import Planner
    from .recording import Recorder
    from .workers import line_to_controller

    if hasattr(config, "workerinput"):
        expect, say = line_to_controller(config)
    else:
        recorder = Recorder(config)
        plugins.register(recorder, "paperclaims-recorder")
        expect, say = recorder.expect, recorder.say
    planner = Planner(config, expect)
    plugins.register(planner, "paperclaims-planner")
    plugins.register(Executor(config, planner, say), "paperclaims-executor")
