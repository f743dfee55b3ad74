from numba.core import caching

from pcstudio.kernels import cpu


def add_one(value):
    return value + 1


def test_a_change_to_any_source_discards_what_was_compiled(monkeypatch, tmp_path):
    def reused(digest):
        monkeypatch.setattr(cpu, "_sources_digest", lambda: digest)
        compiled = cpu.kernel(add_one)
        assert compiled(1) == 2
        return bool(compiled.stats.cache_hits)

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    assert [reused(digest) for digest in ("old", "old", "new")] == [False, True, False]


def test_kernels_run_where_no_folder_is_writable(monkeypatch):
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    assert cpu.kernel(add_one)(1) == 2
