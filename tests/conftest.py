import gc
import os

import pytest

pytest.register_assert_rewrite("tests.support")

from pumice.api.effects import Bind  # noqa: E402
from pumice.engine import Engine  # noqa: E402
from tests.support.invariants import check_decisions, check_invariants  # noqa: E402

pytest_plugins = ["tests.support.libraries", "tests.support.live", "tests.support.pages"]

os.environ.setdefault("GOGC", "300")  # etcd and Kubernetes then use less of the CPU that tests wait for


def pytest_runtest_logstart():
    """What earlier tests keep alive grows large, and every full collection would scan it again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def invariants_hold():
    """Holds every engine that a test builds, by whatever route, to the invariants."""
    policies = {}
    build, run = Engine.__init__, Engine.run

    def build_and_note(engine, policy, **options):
        build(engine, policy, **options)
        policies[engine] = policy

    def run_and_check(engine, *arguments, **options):
        effects = run(engine, *arguments, **options)
        if engine in policies:
            check_decisions(engine, policies[engine], [effect for effect in effects if isinstance(effect, Bind)])
        return effects

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Engine, "__init__", build_and_note)
        patch.setattr(Engine, "run", run_and_check)
        yield
    for engine in policies:
        check_invariants(engine)
