import hashlib

import pytest

from gradgap._paper.data import download
from gradgap._paper.data.locate import MissingData

CONTENT = bytes(2_000_000)


@pytest.fixture
def fetch(server):
    (server.folder / "a.bin").write_bytes(CONTENT)
    sha256 = hashlib.sha256(CONTENT).hexdigest()
    return lambda: download.fetch(f"{server.url}a.bin", sha256, "test", MissingData)


def test_a_file_is_fetched_once_with_progress_on_stderr(fetch, server, capsys, monkeypatch):
    assert fetch().read_bytes() == CONTENT
    output = capsys.readouterr()
    assert output.out == ""
    assert output.err.count("a.bin: 100% of 2 MB") == 1
    monkeypatch.setenv("GRADGAP_OFFLINE", "1")
    assert fetch().read_bytes() == CONTENT
    assert server.requests == ["/a.bin"]


def test_offline_makes_no_request(fetch, server, monkeypatch):
    monkeypatch.setenv("GRADGAP_OFFLINE", "1")
    with pytest.raises(MissingData, match="GRADGAP_OFFLINE"):
        fetch()
    assert server.requests == []


def test_a_failed_download_gives_its_cause(fetch, server):
    (server.folder / "a.bin").unlink()
    with pytest.raises(MissingData, match="404"):
        fetch()


def test_a_download_with_the_wrong_checksum_is_not_kept(fetch, server, cache_dir):
    (server.folder / "a.bin").write_text("<html>Please log in</html>")
    with pytest.raises(MissingData, match="SHA256"):
        fetch()
    assert [path for path in cache_dir.glob("downloads/test/*") if path.suffix != ".lock"] == []


def test_a_damaged_copy_is_fetched_again_or_named(fetch, monkeypatch, refusal):
    path = fetch()
    path.write_bytes(b"damaged")
    assert fetch().read_bytes() == CONTENT
    path.write_bytes(b"damaged")
    monkeypatch.setenv("GRADGAP_OFFLINE", "1")
    assert refusal(fetch).startswith(f"{path} is damaged")
