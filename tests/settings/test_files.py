"""Files as people save them."""

import pytest

from loopbreak.settings.files import read_text
from loopbreak.settings.load import load_settings
from loopbreak_detectors import ConfigError

TEXT = 'mode = "watch"\n\n[messages]\nMSG_SUFFIX = """Größe “café”\nnext"""\n'
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "saved").write_bytes(data)
        return read_text(tmp_path / "saved")

    return read


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_settings_file_is_the_same_however_it_is_saved(tmp_path, encoding, ending):
    path = tmp_path / "a.toml"
    path.write_bytes(TEXT.replace("\n", ending).encode(encoding))
    settings = load_settings(config=path, environ={})
    assert (settings.mode, settings.messages) == ("watch", {"MSG_SUFFIX": "Größe “café”\nnext"})


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", ["", "é", "secret", "hunter2\n", "pässword", "lbadmin_Xy-9_zzQ0"])
def test_a_short_file(read, text, encoding):
    assert read(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "k",
        "üü",
        "€5",
        "“",
        "é" * 5000,
        "🙂" * 900,
        "\x1b[2J\x07" * 50,
        "aА中éβ€" * 600,
        "# coding: cp1252\né",
    ],
    ids=range(9),
)
def test_odd_text_does_not_change_the_encoding(read, text, encoding):
    assert read(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "text", ["这是一个很长的句子，没有空格。\n" * 400, "Привет, дорогой друг\n"], ids=len
)
def test_utf_16_without_a_mark_in_any_script(read, text, encoding):
    assert read(text.encode(encoding)) == text


def test_a_stray_zero_byte_does_not_make_utf_16(read):
    with pytest.raises(ConfigError, match="binary"):
        read(b"mode = 'watch'\n\0")


def test_bytes_that_fit_no_encoding_are_refused(read):
    with pytest.raises(
        ConfigError, match="saved is not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8"
    ):
        read("a\nb これは日本語の文章です。\n".encode("shift_jis"))


def test_what_is_not_a_text_file_is_named(tmp_path):
    (tmp_path / "zip").write_bytes(b"PK\x03\x04\x00\x00\x00\x00")
    for name, cause in (("zip", "binary"), ("gone", "No such file"), ("", "directory")):
        with pytest.raises(ConfigError, match=cause):
            read_text(tmp_path / name)
