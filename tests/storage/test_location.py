"""Files that are whole or absent, on a disk and on S3; and the main job with everything on S3."""

import contextlib
import gc
import logging
import pickle

import pandas as pd
import pyarrow.fs
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper

import feedline
from feedline._storage import Location, redact, writing_parts
from feedline.cache import Cache
from feedline.errors import ConfigError, StorageError
from tests.cache.tables import CONFIG, FORMATS, frame, prepare
from tests.train.processes import wait_until


@pytest.fixture(params=["disk", "arrow", "memory", "s3"])
def folder(request, tmp_path):
    if request.param == "disk":
        return Location.of(tmp_path)
    if request.param == "arrow":  # the way in which fsspec reaches HDFS
        return Location(ArrowFSWrapper(pyarrow.fs.LocalFileSystem()), str(tmp_path))
    if request.param == "memory":
        return Location.of(f"memory://{tmp_path}")
    s3 = request.getfixturevalue("s3")
    return Location.of(f"{s3.url}/folder", s3.storage_options)


@pytest.fixture
def table_url(s3):
    s3.fs.pipe(f"{s3.url}/table.csv", frame().assign(id=range(300)).to_csv(index=False).encode())
    return f"{s3.url}/table.csv"


def write_parts(target, contents):
    with writing_parts(target, len(contents), ".bin") as parts:
        for part, content in zip(parts, contents, strict=True):
            part.write_bytes(content)


def parts_of(target):
    return [(target / name).read_bytes() for name in sorted(target.listing()) if name != "_SUCCESS"]


def test_a_failed_write_leaves_the_old_file(folder):
    (folder / "a").write_bytes(b"old")
    with contextlib.suppress(ZeroDivisionError), (folder / "a").writing() as file:
        file.write(bytes(6 << 20))
        assert (folder / "a").read_bytes() == b"old"
        raise ZeroDivisionError
    del file
    gc.collect()
    assert list(folder.listing()) == ["a"]
    assert (folder / "a").read_bytes() == b"old"


@pytest.mark.parametrize(
    ("folder", "name"),
    [("disk", "out[1]*"), ("s3", "out[1]*"), ("s3", "out"), ("arrow", "out"), ("memory", "out")],
    indirect=["folder"],
)
def test_parts_replace_the_old_ones_only_once_all_are_written(folder, name):
    target = folder / name
    write_parts(target, [b"1", b"2", b"3"])
    with pytest.raises(TypeError):
        write_parts(target, [b"4", 5])
    assert parts_of(target) == [b"1", b"2", b"3"]
    write_parts(target, [b"6"])
    assert parts_of(target) == [b"6"]
    assert list(folder.listing()) == [name]


@pytest.mark.parametrize(
    "theirs", ["out/notes.txt", "out/.env", "out/_config.yml", "out/part-0.csv", "out/part-00000-a.bin", "out"]
)
def test_parts_never_replace_other_files(folder, theirs):
    (folder / theirs).write_bytes(b"theirs")
    with pytest.raises(StorageError, match=r"other files|a file of that name"):
        write_parts(folder / "out", [b"1"])
    assert (folder / theirs).read_bytes() == b"theirs"


@pytest.mark.parametrize("folder", ["disk", "arrow", "s3"], indirect=True)
def test_removing_a_folder_spares_those_with_like_names(folder):
    for name in ("step-1", "step-10", "step-[1]"):
        (folder / name / "state").write_bytes(b"x")
    (folder / "step-[1]").remove()
    assert sorted(folder.listing()) == ["step-1", "step-10"]
    (folder / "step-1").remove()
    assert list(folder.listing()) == ["step-10"]


def test_a_cache_works_on_any_file_system(folder):
    assert [prepare(frame(), folder).from_cache for _ in range(2)] == [False, True]
    assert [entry.state for entry in Cache(folder).verify()] == ["complete"]
    assert len(Cache(folder).prune(older_than=0).removed) == 1
    assert not prepare(frame(), folder).from_cache


def test_a_location_travels_with_its_secret_and_prints_without_it(s3):
    file = Location.of(f"{s3.url}/a", s3.storage_options)
    file.write_bytes(b"x")
    assert pickle.loads(pickle.dumps(file)).read_bytes() == b"x"
    assert (str(file), repr(file)) == (f"{s3.url}/a", f"Location('{s3.url}/a')")
    assert redact("ftp://me:pass@host/a and 'https://host/b?Signature=x'") == "ftp://host/a and 'https://host/b'"


def test_listings_go_past_the_first_page(s3, proxy, table_url, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    cache_dir, options = f"{s3.url}/cache", {"storage_options": proxy.storage_options}
    for seed in range(3):
        prepare(table_url, cache_dir, seed=seed, **options)
    assert prepare(table_url, cache_dir, seed=0, **options).from_cache
    assert any("continuation-token" in path for _, path in proxy.requests)
    assert len(Cache(cache_dir, **options).prune(max_bytes=0).removed) == 3
    wait_until(lambda: not Location.of(cache_dir, s3.storage_options).listing(), "the last lease is gone")


@pytest.mark.parametrize("cache_format", FORMATS)
def test_transient_errors_are_retried(cache_format, s3, proxy, table_url, local):
    faults = {
        ("GET", "table.csv"): (503, "SlowDown"),
        ("PUT", "manifest.json"): (500, "InternalError"),
        ("PUT", "train-"): (503, "ServiceUnavailable"),
        ("GET", "train-"): "hang up",
    }
    proxy.fault = lambda method, path: next(
        (faults.pop(key) for key in list(faults) if key[0] == method and key[1] in path), None
    )
    data = prepare(table_url, f"{s3.url}/cache", cache_format=cache_format, storage_options=proxy.storage_options)
    assert data.train.to_arrow() == local.preprocess(frame(), CONFIG).train.to_arrow()
    assert not faults


@pytest.mark.parametrize(
    "refusal", [(403, "InvalidAccessKeyId"), (403, "SignatureDoesNotMatch"), (400, "ExpiredToken")]
)
def test_bad_credentials_give_a_prompt_error_that_names_the_url(refusal, s3, proxy, tmp_path):
    proxy.fault = lambda method, path: refusal
    backend = feedline.LocalBackend(cache_dir=tmp_path, storage_options=proxy.storage_options)
    data = backend.preprocess(frame(), CONFIG)
    actions = {
        "table.csv": lambda url: backend.preprocess(url, CONFIG),
        "cache": lambda url: prepare(frame(), url, storage_options=proxy.storage_options),
        "listed": lambda url: Cache(url, storage_options=proxy.storage_options).list(),
        "run": lambda url: backend.create_trainer().train(data.train, save_path=url),
        "loaded": lambda url: feedline.load(url, storage_options=proxy.storage_options),
        "parts": lambda url: backend.df_engine.to_parquet(frame(), url),
    }
    for name, action in actions.items():
        proxy.requests.clear()
        with pytest.raises(StorageError, match=f"{s3.url}/{name}") as caught:
            action(f"{s3.url}/{name}")
        assert proxy.storage_options["secret"] not in str(caught.value)
        assert len(proxy.requests) <= 8


@pytest.mark.parametrize("cache_format", FORMATS)
def test_credentials_that_expire_in_training_do_not_condemn_the_cache(cache_format, s3, proxy):
    options = {"cache_format": cache_format, "storage_options": proxy.storage_options}
    data = prepare(frame(), f"{s3.url}/cache", **options)
    proxy.fault = lambda method, path: (400, "ExpiredToken") if method == "GET" else None
    with pytest.raises(StorageError, match=f"{s3.url}/cache/.*train-"):
        data.train.to_arrow()
    proxy.fault = lambda method, path: None
    assert prepare(frame(), f"{s3.url}/cache", **options).from_cache


def test_the_main_job_runs_with_everything_on_s3(make_backend, s3, table_url, local, caplog):
    caplog.set_level(logging.DEBUG, "feedline")
    backend = make_backend(cache_dir=f"{s3.url}/cache", storage_options=s3.storage_options)
    data = backend.preprocess(table_url, CONFIG)
    assert data.digest == local.preprocess(frame(), CONFIG).digest

    # Training on Ray workers from S3 is in test_two_hosts.py.
    here = feedline.LocalBackend(storage_options=s3.storage_options)
    here.create_trainer(max_steps=2).train(data.train, save_path=f"{s3.url}/run")
    trainer = here.create_trainer(max_steps=3)
    trainer.train(data.train, save_path=f"{s3.url}/run", resume=True)
    assert trainer.resumed_from_step == 2
    expected = feedline.load(f"{s3.url}/run", storage_options=s3.storage_options).batch_predict(table_url, keep=["id"])

    predictor = backend.create_predictor(trainer.get_model(), data.preprocessor)
    for output in ("predictions.parquet", "predictions"):
        predictor.batch_predict(table_url, keep=["id"], output=f"{s3.url}/{output}")
        written = feedline.read(f"{s3.url}/{output}", storage_options=s3.storage_options).to_pandas()
        pd.testing.assert_frame_equal(written, expected, atol=1e-6)

    s3.fs.invalidate_cache()
    stored = s3.fs.cat(s3.fs.find(s3.url))
    assert not [name for name in stored if "partial" in name or "scratch" in name]
    for text in (*stored.values(), caplog.text.encode(), repr([backend, data, data.train, predictor]).encode()):
        assert s3.storage_options["secret"].encode() not in text


def test_a_missing_bucket_and_a_mistyped_option_are_named(s3):
    with pytest.raises(StorageError, match="Cannot write s3://no-such-bucket/a"):
        Location.of("s3://no-such-bucket/a", s3.storage_options).write_bytes(b"a")
    with pytest.raises(ConfigError, match=r"with these storage_options.*'region'"):
        Location.of(f"{s3.url}/a", s3.storage_options | {"region": "us-east-1"}).write_bytes(b"a")
