import os

import pytest
from hypothesis import HealthCheck, settings

from fbeta import FBetaSVC
from fbeta.cli import main
from fbeta.model.config import REGISTRIES
from support import phone_calls

# FBETA_STRESS=10 runs ten times as many generated examples.
settings.register_profile(
    "fbeta",
    max_examples=40 * int(os.environ.get("FBETA_STRESS", 1)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("fbeta")
os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(autouse=True)
def own_registries(monkeypatch):
    for registry in REGISTRIES.values():
        monkeypatch.setattr(registry, "entries", dict(registry.entries))


@pytest.fixture
def jobs_in_a_thread(monkeypatch):
    """Spare each sweep the start of a worker process, which takes over a second."""
    monkeypatch.setattr("fbeta.sweep.run._can_be_sent", lambda jobs: False)


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Run the command in a scratch folder; return its output and its notices."""
    monkeypatch.chdir(tmp_path)

    def run(*args, status=0):
        try:
            code = main([str(arg) for arg in args])
        except SystemExit as stop:
            code = stop.code
        out, err = capfd.readouterr()
        assert code == status, err
        return out, "".join(line for line in err.splitlines(True) if "compiling" not in line)

    return run


@pytest.fixture(scope="module", params=["learned", "rbf"])
def table_model(request):
    return FBetaSVC(2, kernel=request.param, probability=True).fit(*phone_calls(700, 0))
