"""`list`, `verify` and `prune`, in Python and on the command line."""

import json
import os
import time
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from feedline._storage import _leases
from feedline.cache import Cache
from feedline.cli._app import app
from feedline.errors import ConfigError
from tests.cache import jobs
from tests.cache.tables import FORMATS, files_in, flip_a_byte, prepare, training_file
from tests.train.processes import wait_until

DAY = 86_400


def aged_entries(source, cache_dir, days):
    """An entry for each age, with that age as its seed. Returns their keys."""
    keys = []
    for age in days:
        prepare(source, cache_dir, seed=age)
        (manifest,) = (path for path in cache_dir.glob("*/manifest.json") if path.parent.name not in keys)
        os.utime(manifest, (time.time() - age * DAY,) * 2)
        keys.append(manifest.parent.name)
    return keys


def keys_of(entries):
    return [entry.key for entry in entries]


def command(*arguments, cache_dir):
    return CliRunner().invoke(app, ["cache", *arguments, "--cache-dir", str(cache_dir)], catch_exceptions=False)


def test_an_absent_cache_is_empty_and_stays_absent(cache_dir):
    cache = Cache(cache_dir)
    assert (cache.list(), cache.verify(), cache.prune(max_bytes=0).freed) == ([], [], 0)
    assert not cache_dir.exists()


def test_list_describes_an_entry(source, cache_dir):
    data = prepare(source, cache_dir, cache_format="tfrecord")
    (entry,) = Cache(cache_dir).list()
    assert (entry.state, entry.in_use, entry.source, entry.cache_format) == ("complete", True, str(source), "tfrecord")
    assert entry.rows == data.rows
    assert entry.size == sum(path.stat().st_size for path in cache_dir.rglob("*.*") if path.suffix != ".lease")


def test_prune_by_age_goes_by_the_last_hit(source, cache_dir):
    recent, old, revived = aged_entries(source, cache_dir, [1, 8, 9])
    assert prepare(source, cache_dir, seed=9).from_cache
    pruned = Cache(cache_dir).prune(older_than=timedelta(days=7))
    assert (keys_of(pruned.removed), keys_of(pruned.kept)) == ([old], [revived, recent])
    assert pruned.freed == pruned.removed[0].size
    assert sorted(os.listdir(cache_dir)) == sorted([recent, revived])


def test_prune_by_size_removes_the_least_recently_used(source, cache_dir):
    newest, oldest, middle = aged_entries(source, cache_dir, [1, 3, 2])
    cache = Cache(cache_dir)
    total = sum(entry.size for entry in cache.list())
    assert cache.prune(max_bytes=total).removed == ()
    assert keys_of(cache.prune(max_bytes=total - 1).removed) == [oldest]
    assert keys_of(cache.prune(max_bytes=0).removed) == [middle, newest]
    assert os.listdir(cache_dir) == []


@pytest.mark.parametrize("moment", [*jobs.MOMENTS, "reading"])
@pytest.mark.distributed
def test_prune_is_safe_beside_a_running_job(moment, source, cache_dir):
    with jobs.paused(moment, source, cache_dir) as job:
        pruned = Cache(cache_dir).prune(older_than=0, max_bytes=0)
        assert (pruned.freed, [entry.in_use for entry in pruned.kept]) == (0, [True])
        assert job.finish()[1] == 210
    Cache(cache_dir).prune(older_than=0)
    assert files_in(cache_dir) == []


def test_a_hit_holds_its_entry_for_as_long_as_a_data_set_is_kept(source, cache_dir):
    prepare(source, cache_dir)
    train = prepare(source, cache_dir).train
    assert Cache(cache_dir).prune(max_bytes=0).removed == ()
    assert len(train.to_arrow()) == 210
    del train
    assert len(Cache(cache_dir).prune(max_bytes=0).removed) == 1


def test_another_machines_lease_counts_until_it_lapses(source, cache_dir):
    prepare(source, cache_dir)
    lease = training_file(cache_dir).parent.with_suffix(f".{'0' * 16}.lease")
    for age, removed in ((_leases.LAPSE_SECONDS - 60, 0), (_leases.LAPSE_SECONDS + 1, 1)):
        lease.write_text(json.dumps({"machine": "another", "pid": 1, "started": "", "renewed": time.time() - age}))
        assert len(Cache(cache_dir).prune(max_bytes=0).removed) == removed
    assert files_in(cache_dir) == []


def test_a_lease_is_renewed_and_ends_with_its_data(source, cache_dir, monkeypatch):
    monkeypatch.setattr(_leases, "RENEWAL_SECONDS", 0.02)
    data = prepare(source, cache_dir)
    (lease,) = cache_dir.glob("*/*.lease")
    first = lease.read_text()
    wait_until(lambda: lease.read_text() != first, "the lease is renewed")
    del data
    wait_until(lambda: not lease.exists(), "the lease ends")


def test_prune_deletes_nothing_that_is_not_ours(source, cache_dir):
    prepare(source, cache_dir)
    attempt = training_file(cache_dir).parent
    theirs = ["notes.txt", "photos/train-0.parquet", "scratch/mine/a.arrows", f"{'a' * 32}/manifest.json"]
    theirs += [f"{'b' * 32}/{'c' * 16}/data.parquet", attempt / "notes.txt", attempt.parent / "notes.txt"]
    theirs = [cache_dir / name for name in [*theirs, f"../outside/{'d' * 16}/train-0.parquet"]]
    for file in theirs:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("{}")
    (cache_dir / ("e" * 32)).symlink_to(cache_dir.parent / "outside")
    (attempt.parent / ("f" * 16)).symlink_to(theirs[-1].parent)
    assert keys_of(Cache(cache_dir).prune(max_bytes=0).removed) == [attempt.parent.name]
    assert all(file.exists() for file in theirs)
    assert Cache(cache_dir).list() == []


def test_a_newer_releases_entry_is_left_alone(source, cache_dir):
    prepare(source, cache_dir)
    (manifest,) = cache_dir.glob("*/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    before = files_in(cache_dir)
    assert [entry.state for entry in Cache(cache_dir).prune(max_bytes=0).kept] == ["newer"]
    assert files_in(cache_dir) == before


@pytest.mark.parametrize("cache_format", FORMATS)
def test_verify_finds_what_sizes_do_not_show(cache_format, source, cache_dir):
    prepare(source, cache_dir, cache_format=cache_format)
    assert command("verify", cache_dir=cache_dir).exit_code == 0
    flip_a_byte(file := training_file(cache_dir))
    assert "complete" in command("list", cache_dir=cache_dir).stdout

    result = command("verify", "--json", cache_dir=cache_dir)
    (entry,) = json.loads(result.stdout)["entries"]
    assert (result.exit_code, entry["state"]) == (1, "damaged")
    assert str(file) in entry["problems"][0]
    assert command("verify", cache_dir=cache_dir).exit_code == 1
    assert "Removed 1 entry" in command("prune", cache_dir=cache_dir).stdout
    assert files_in(cache_dir) == []


def test_the_command_line_takes_ages_and_sizes(source, cache_dir):
    keys = aged_entries(source, cache_dir, [1, 8])
    for flags, removed in (
        (["--max-size", "1.5GiB"], []),
        (["--older-than", "7d"], keys[1:]),
        (["--max-size", "1kb"], keys[:1]),
    ):
        result = json.loads(command("prune", "--json", *flags, cache_dir=cache_dir).stdout)
        assert [entry["key"] for entry in result["removed"]] == removed


@pytest.mark.parametrize("flags", [["--older-than", "7"], ["--older-than", "soon"], ["--max-size", "10 parsecs"]])
def test_an_amount_needs_a_known_unit(flags, cache_dir):
    with pytest.raises(ConfigError, match=f"{flags[0]} takes a number and one of the units"):
        command("prune", *flags, cache_dir=cache_dir)


@pytest.mark.parametrize("limit", [{"older_than": "7d"}, {"max_bytes": -1}])
def test_a_limit_must_be_a_number(limit, cache_dir):
    with pytest.raises(ConfigError, match=next(iter(limit))):
        Cache(cache_dir).prune(**limit)
