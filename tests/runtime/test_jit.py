import pytest

from fbeta.runtime.jit import jit


@pytest.mark.parametrize("kept", [0, 0.5])
@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_a_truncated_cache_file_is_written_again(ending, kept, tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def half(x):
        return x / 2

    jit(half)(3)
    (file,) = tmp_path.rglob(f"*.{ending}")
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    for hits in 0, 1:
        compiled = jit(half)
        assert compiled(3) == 1.5 and sum(compiled.stats.cache_hits.values()) == hits
