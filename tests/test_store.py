import importlib
import runpy
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from plantflow.images import store
from plantflow.images.store import StoreEntry, build_store
from plantflow.runtime import code_fingerprint, memo


@pytest.fixture
def computed_ids(monkeypatch):
    monkeypatch.setattr(store, "IMAGES_PER_SHARD", 2)
    return []


def build_test_store(name, ids, computed_ids, inputs="r"):
    def compute_entries(missing_ids):
        for id in missing_ids:
            if id == "z":
                raise OSError("the disk failed")
            computed_ids.append(id)
            yield StoreEntry(np.full((2, ord(id)), ord(id), np.uint8))

    return build_store(Path(name), ids, inputs, compute_entries, "")


def test_adding_images_reuses_existing_shards(computed_ids):
    first, second = (
        build_test_store("1", "acde", computed_ids),
        build_test_store("2", "abcde", computed_ids),
    )
    assert computed_ids == list("acdeb")
    assert all(
        path.samefile(second.directory / path.name) for path in first.directory.glob("*.arrow")
    )
    assert second["b"].tolist() == [[98] * 98] * 2


def test_removed_image_is_absent_from_all_shards(computed_ids):
    build_test_store("1", "abcd", computed_ids)
    second = build_test_store("2", "acd", computed_ids)
    assert second.ids == list("acd")
    assert not any(b"b" * 50 in path.read_bytes() for path in second.directory.iterdir())


def test_different_inputs_cause_a_cache_miss(computed_ids):
    build_test_store("1", "ab", computed_ids)
    build_test_store("2", "ab", computed_ids, inputs="other")
    assert computed_ids == list("abab")


def test_completed_shards_are_reused_after_a_failure(computed_ids):
    with pytest.raises(OSError, match="disk"):
        build_test_store("1", "abcz", computed_ids)
    build_test_store("2", "abc", computed_ids)
    assert computed_ids == list("abcc")


def test_concurrent_workers_compute_an_entry_once():
    calls = []

    def write_entry(directory):
        calls.append(directory)
        time.sleep(0.1)
        (directory / "result").write_text("42")

    with ThreadPoolExecutor(4) as pool:
        directories = list(
            pool.map(lambda _: memo.get_or_compute("kind", "key", write_entry), range(4))
        )
    assert len(calls) == 1
    assert [(directory / "result").read_text() for directory in directories] == ["42"] * 4


def test_memo_evicts_lru_entries_and_preserves_unrelated_files():
    def get_entry(letter):
        return memo.get_or_compute(
            "kind", letter * 32, lambda directory: (directory / "x").write_bytes(bytes(100))
        )

    a, b, linked, c = map(get_entry, "abdc")
    Path("output").hardlink_to(linked / "x")
    (memo.get_directory() / "kind/notes.txt").write_text("unrelated")
    time.sleep(0.02)
    get_entry("a")
    manifest_bytes = (a / ".checksums.json").stat().st_size
    kept_bytes = 200 + 3 * manifest_bytes
    memo.evict_entries(kept_bytes)
    assert [entry.exists() for entry in (a, b, c, linked)] == [True, False, True, True]
    assert memo.clear_entries() == kept_bytes
    assert [path.name for path in memo.get_directory().glob("*/*") if path.suffix != ".lock"] == [
        "notes.txt"
    ]
    assert Path("output").stat().st_size == 100


def test_editing_the_compute_module_invalidates_its_shards(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    values = []
    for value in (1, 22):
        source = f"import numpy\ndef compute(ids):\n    return [ENTRY(numpy.array([{value}]))]\n"
        Path("producer.py").write_text(source)
        for function in (code_fingerprint._read_module, code_fingerprint.find_import_closure):
            function.cache_clear()  # as in a new process
        importlib.invalidate_caches()
        namespace = runpy.run_module("producer", {"ENTRY": StoreEntry}, run_name="producer")
        values.append(build_store(Path(str(value)), "a", (), namespace["compute"], "")["a"].item())
    assert values == [1, 22]
