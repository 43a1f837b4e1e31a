import pytest

from fbeta.io import read_data


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_data(tmp_path / "file", **options)

    return read
