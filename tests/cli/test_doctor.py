import contextlib
import io
import json
import socket
import sys
import tomllib
from pathlib import Path

import pytest

from feedline.cli import _doctor
from feedline.cli._app import app
from tests.cluster import run_script


@pytest.fixture
def doctor(monkeypatch):
    """Gives the exit status and the checks by name. Horovod takes seconds to load, so it is hidden."""
    monkeypatch.setitem(sys.modules, "horovod", None)

    def run(*flags):
        with contextlib.redirect_stdout(io.StringIO()) as out:
            status = app(["doctor", "--json", *map(str, flags)], standalone_mode=False) or 0
        printed = json.loads(out.getvalue())
        assert printed["ok"] == (status == 0)
        assert all(check["fix"] for check in printed["checks"] if check["status"] != "ok")
        return status, {check["name"]: check for check in printed["checks"]}

    return run


def test_it_knows_every_extra():
    extras = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert set(_doctor.EXTRAS) == extras.keys() - {"all", "bench", "demo", "dev", "horovod", "tune"}


def test_an_absent_extra_comes_with_its_command_and_is_no_problem(doctor, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    status, checks = doctor()
    assert (status, checks["extra s3"]["status"], checks["horovod"]["status"]) == (0, "absent", "absent")
    assert 'pip install ".[s3]"' in checks["extra s3"]["fix"]
    assert checks["extra sklearn"]["detail"].startswith("scikit-learn 1.")


def test_a_cluster_that_no_flag_names_is_left_alone(doctor, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{listener.getsockname()[1]}")
        assert doctor()[1]["cluster"]["status"] == "skipped"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_cache_that_cannot_be_written(doctor, tmp_path):
    (tmp_path / "file").touch()
    status, checks = doctor("--cache-dir", tmp_path / "file" / "cache")
    assert (status, checks["cache"]["status"]) == (1, "problem")
    assert str(tmp_path) in checks["cache"]["detail"]


def test_a_horovod_that_does_not_load(tmp_path, monkeypatch):
    (tmp_path / "horovod.py").write_text("raise ImportError('undefined symbol: _ZN3c10')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    check = _doctor._horovod()
    assert (check.status, "undefined symbol" in check.detail, "install-horovod" in check.fix) == ("problem", True, True)


def test_versions_that_differ_are_named():
    ours = {"python": "3.11.7", "numpy": "2.4.6", "torch": "2.13.0", "modin": None}
    theirs = {"a": ours | {"modin": "0.37"}, "b": ours | {"numpy": "2.0.0", "torch": None}, "c": None}
    assert [check.detail for check in _doctor.compare_versions(ours, theirs)] == [
        "c did not answer",
        "numpy is 2.4.6 here, but differs on 1 of 3 workers: b has 2.0.0",
        "torch is 2.13.0 here, but differs on 1 of 3 workers: b has none",
    ]


@pytest.mark.distributed
def test_the_real_horovod():
    check = _doctor._horovod()
    assert (check.status, "gloo" in check.detail) == ("ok", True)


@pytest.mark.distributed
def test_a_dask_cluster_and_a_cache_that_only_the_driver_sees(doctor, dask_cluster):
    status, checks = doctor("--address", dask_cluster)
    assert (status, checks["cluster"]["detail"]) == (0, "nodes: 1, CPUs: 2, GPUs: 0")
    assert checks["worker versions"]["status"] == checks["workers' cache"]["status"] == "ok"
    status, checks = doctor("--address", dask_cluster, "--cache-dir", "memory://cache")
    assert (status, "shared storage" in checks["workers' cache"]["fix"]) == (1, True)


@pytest.mark.distributed
def test_ray_workers_with_another_version_than_the_driver(doctor, ray_session, tmp_path, monkeypatch):
    status, checks = doctor("--backend", "ray")
    assert (status, checks["worker versions"]["status"], checks["workers' cache"]["status"]) == (0, "ok", "ok")

    (tmp_path / "xxhash-99.0.dist-info").mkdir()
    (tmp_path / "xxhash-99.0.dist-info" / "METADATA").write_text("Name: xxhash\nVersion: 99.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    status, checks = doctor("--backend", "ray", "--cache-dir", "memory://cache")
    assert (status, checks["workers' cache"]["status"]) == (1, "problem")
    assert checks["worker versions"]["detail"].startswith("xxhash is 99.0 here")


@pytest.mark.distributed
def test_an_address_where_nothing_answers(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        source = f"""
            import sys
            from feedline.cli._app import app

            sys.modules["horovod"] = None
            assert app(["doctor", "--address", "127.0.0.1:{closed.getsockname()[1]}"], standalone_mode=False) == 1
        """
        assert "No Ray cluster answers" in run_script(tmp_path, source).stdout
