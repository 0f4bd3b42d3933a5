import os
import threading

import pandas as pd
import pytest

import feedline
from feedline import Backend, DaskBackend, LocalBackend, RayBackend
from feedline.engine import DaskEngine, ModinEngine, PandasEngine
from feedline.errors import ClusterError, ConfigError, SourceNotFoundError
from tests.cluster import run_script
from tests.tables import MIXED, mixed_frame


@pytest.mark.distributed
def test_making_a_backend_starts_and_imports_nothing(tmp_path):
    source = """
        import sys
        from feedline import DaskBackend, LocalBackend, RayBackend

        for backend in (LocalBackend(), DaskBackend(), RayBackend("modin"), RayBackend()):
            backend.df_engine.parallelism
        assert not {"ray", "dask", "modin", "torch"} & set(sys.modules)
    """
    run_script(tmp_path, source)


def test_backends_by_name_and_their_engines(tmp_path):
    assert type(feedline.initialize_backend(None)) is LocalBackend
    assert feedline.initialize_backend(mine := Backend()) is mine
    made = feedline.initialize_backend({"type": "local", "data_format": "tfrecord", "cache_dir": tmp_path})
    assert (made.cache.cache_format, made.cache.cache_dir) == ("tfrecord", str(tmp_path))
    assert type(LocalBackend().df_engine) is PandasEngine
    assert type(feedline.create_backend("ray", engine="modin").df_engine) is ModinEngine
    assert RayBackend().df_engine.use_ray
    assert not any(each.df_engine.use_ray for each in (DaskBackend(), DaskBackend(DaskEngine()), LocalBackend("dask")))
    assert [each().supports_multiprocessing for each in (LocalBackend, DaskBackend, RayBackend)] == [True, False, False]
    assert RayBackend(horovod_kwargs={"num_workers": 3}).num_training_workers == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"type": "rey"}, "Did you mean 'ray'"),
        ({"cache_format": "hdf5"}, "'parquet', 'tfrecord'"),
        ({"cachedir": "x"}, "Did you mean 'cache_dir'"),
        ({"processor": "pandas", "engine": "pandas"}, "give one of them"),
        ({"type": "ray", "trainer": {"strategy": "mpi"}}, "strategy"),
        ({"type": "ray", "trainer": {"strategy": "ddp"}, "horovod_kwargs": {}}, "selects Horovod"),
    ],
)
def test_a_wrong_argument_is_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        feedline.initialize_backend(settings)


def test_only_the_local_backend_loads_lazily():
    lazy = {"name": "photo", "type": "image", "preprocessing": {"in_memory": False}}
    LocalBackend().check_lazy_load_supported(lazy)
    for backend in (DaskBackend(), RayBackend()):
        backend.check_lazy_load_supported(lazy | {"preprocessing": {}})
        with pytest.raises(ConfigError, match=r"'photo'.*in_memory"):
            backend.check_lazy_load_supported(lazy)


def test_preprocess_needs_one_kind_of_source(local):
    frame = mixed_frame(9)
    for given in ({}, {"source": frame, "test_set": frame}, {"test_set": frame}):
        with pytest.raises(ConfigError, match="either `source`, or `training_set`"):
            local.preprocess(config=MIXED, **given)


def test_resources(backend):
    assert (backend.num_nodes, backend.num_training_workers, backend.is_coordinator()) == (1, 1, True)
    assert backend.get_available_resources().cpus >= 1
    backend.df_engine.set_parallelism(None)
    assert backend.df_engine.parallelism == backend.get_available_resources().cpus


def test_read_binary_files_keeps_the_index(backend, tmp_path):
    (tmp_path / "a").write_bytes(b"\xff\x00")
    engine = backend.df_engine
    paths = engine.from_pandas(pd.Series([str(tmp_path / "a"), None, b"abc"], index=[7, 3, 5], name="file"))
    assert engine.compute(backend.read_binary_files(paths)).to_dict() == {7: b"\xff\x00", 3: None, 5: b"abc"}
    assert engine.compute(backend.read_binary_files(paths, len)).dropna().to_dict() == {7: 2, 5: 3}
    with pytest.raises(SourceNotFoundError, match="absent"):
        backend.read_binary_files(engine.from_pandas(pd.Series([str(tmp_path / "absent")])))


def test_batch_transform_makes_one_instance_in_each_worker(make_backend):
    class Tag:
        def __init__(self):
            self.name = os.urandom(4).hex()

        def __call__(self, batch):
            return batch.assign(size=len(batch), instance=self.name, worker=f"{os.getpid()}/{threading.get_ident()}")

    backend = make_backend(parallelism=6)
    frame = backend.df_engine.from_pandas(pd.DataFrame({"x": range(60)}))
    result = backend.df_engine.compute(backend.batch_transform(frame, 4, Tag))
    assert result["x"].tolist() == list(range(60))
    assert result["size"].max() == 4
    assert result["instance"].nunique() == result["worker"].nunique()


@pytest.mark.distributed
def test_shutdown_leaves_dask_as_it_was(ray_session, dask_cluster):
    import dask
    import dask.dataframe

    def state():
        keys = ("scheduler", "dataframe.shuffle.method", "dataframe.convert-string")
        return [dask.config.get(key, None) for key in keys], dask.persist

    before = state()
    for backend in (RayBackend(), DaskBackend(), DaskBackend(address=dask_cluster)):
        with backend:
            frame = backend.df_engine.from_pandas(pd.DataFrame({"x": [1, 2]}))
            pids = frame.map_partitions(lambda part: part.assign(x=os.getpid())).persist().compute()["x"]
            assert (pids == os.getpid()).all() == backend.df_engine.in_process
        assert state() == before


@pytest.mark.distributed
def test_an_unreachable_dask_scheduler_is_named(monkeypatch):
    monkeypatch.setattr("feedline._execution._schedulers._ANSWER_SECONDS", 1)
    with pytest.raises(ClusterError, match=r"tcp://127\.0\.0\.1:1\b"):
        DaskBackend(address="tcp://127.0.0.1:1").initialize()
