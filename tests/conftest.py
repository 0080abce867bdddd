import os
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The tensors in tests are small, and tests run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_terminal_summary(terminalreporter):
    """After a long run of drawn combinations: in how many that passed each feature ran."""
    if "FEDHPO_COMBINATIONS" not in os.environ:
        return
    counts = defaultdict(Counter)
    for report in terminalreporter.getreports("passed"):
        for topic, name in dict(report.user_properties).get("ran", ()):
            counts[topic][name] += 1
    for topic, names in counts.items():
        listed = ", ".join(f"{name} {count}" for name, count in names.most_common())
        terminalreporter.write_line(f"{topic}: {listed}")


@pytest.fixture(scope="session")
def fixtures():
    """The folder of real data sets, oracles and FederatedScope's files."""
    folder = os.environ.get("FEDHPO_FIXTURES")
    if not folder:
        pytest.skip("FEDHPO_FIXTURES does not name a folder with data/, oracles/ and compat/")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Relative output paths never land in the checkout."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def clean_registries():
    """What a test registers is gone after it."""
    from fedhpo import register
    from fedhpo.metrics.registry import SUPPORT_METRICS

    registries = [r for r in vars(register).values() if isinstance(r, register.Registry)]
    before = [dict(registry.entries) for registry in registries]
    metrics = dict(SUPPORT_METRICS)
    yield
    SUPPORT_METRICS.clear()
    SUPPORT_METRICS.update(metrics)
    for registry, entries in zip(registries, before, strict=True):
        registry.entries = entries
