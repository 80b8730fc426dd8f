import lark
import pytest

from tex.cache_folder import cache_folder, write_atomically
from tex.lang.tables import load_parser

TEXT = "def f() -> y { y = 1 + 2 }"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TEX_CACHE_DIR", str(tmp_path / "cache"))
    return cache_folder()


def fresh_tree():
    return load_parser.__wrapped__("tex.lark").parse(TEXT)


def test_the_tables_are_built_once(folder, monkeypatch):
    tree = fresh_tree()
    monkeypatch.setattr(lark.Lark, "__init__", lambda *_, **__: pytest.fail("built again"))
    assert fresh_tree() == tree


def test_a_truncated_entry_is_replaced(folder):
    tree = fresh_tree()
    (entry,) = (folder / "parsers").iterdir()
    entry.write_bytes(entry.read_bytes()[:1000])
    assert fresh_tree() == tree
    assert entry.stat().st_size > 1000


def test_a_folder_that_cannot_be_written_is_done_without(folder):
    folder.write_text("a file is in the way")
    assert fresh_tree().data == "start"


def test_a_failed_write_leaves_nothing_behind(folder):
    (folder / "taken").mkdir(parents=True)
    with pytest.raises(OSError):
        write_atomically(folder / "taken", b"data")
    assert [path.name for path in folder.iterdir()] == ["taken"]
