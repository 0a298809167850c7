import os

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from torchproof._system.files import ForeignFileError, decode_text, refuse_foreign

TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"))


@given(TEXTS, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
@example("\u200btorch\n", "utf-8")
@example("# coding: cp1252\n→\n", "utf-8")
def test_unicode_is_never_misread(text, encoding):
    assert decode_text(f"#{text}".encode(encoding)) == f"#{text}"


@pytest.mark.parametrize("text", ["# é\ntorch\n", "-e ./café\n", "six # ’€’\n"])
def test_a_short_ansi_file(text):
    assert decode_text(text.encode("cp1252")) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("comment", ["不要修改上一", "Привет — мир"])
def test_utf_16_with_no_mark(comment, encoding):
    text = f"# {comment}\ntorch==2.5.0\n"
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis"])
def test_a_comment_in_another_code_page_spoils_nothing_else(encoding):
    assert decode_text("# 中文→\ntorch\n".encode(encoding)).endswith("\ntorch\n")


@pytest.mark.parametrize("content", [b"", b"# ours\nmore", "# ours\r\n".encode("utf-16")])
def test_our_own_file_may_be_replaced(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert refuse_foreign(tmp_path / "file", "# ours\n", "") is None


def test_anything_else_may_not(tmp_path):
    (tmp_path / "file").write_text("mine\n# ours\n")
    (tmp_path / "folder").mkdir()
    if os.name != "nt":
        (tmp_path / "link").symlink_to("gone")
    for path in tmp_path.iterdir():
        with pytest.raises(ForeignFileError, match="Move it"):
            refuse_foreign(path, "# ours\n", "Move it.")
