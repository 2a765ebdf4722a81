"""Files are read in each documented encoding, and never garbled in silence."""

import pytest

from bernstein.errors import UsageError
from bernstein.system.text import decode, stream_decoder

UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
LONG = "name: a plain line\n" * 2000


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize(
    "text",
    ["a: 1\n", "title: café\n", "title: 修复登录 🙂\n", LONG + "é", "a: " + "Исправить вход" * 30, "# " + "修复" * 300],
    ids=len,
)
def test_unicode_is_read_with_no_warning(text, encoding):
    notes = []
    assert (decode(text.replace("\n", "\r\n").encode(encoding), "f", notes), notes) == (text, [])


@pytest.mark.parametrize(
    "text", ["", "é", "日本語", "Ã©", "# \x1b[31m", "╔══╗", "# coding: cp1252\né\n", "one NUL \0 in a line of text"]
)
def test_valid_utf8_is_never_read_as_anything_else(text):
    assert decode(text.encode(), "f", []) == text


@pytest.mark.parametrize("before", ["", "a: 1\n", LONG], ids=len)
def test_windows_1252_is_read_with_a_warning_that_names_the_line(before):
    notes, text = [], before + "title: “Größe” costs €5\n"
    assert decode(text.encode("cp1252"), "f", notes) == text
    line = before.count("\n") + 1
    assert notes == [f"f:{line}: not UTF-8, so it was read as Windows-1252. Save it as UTF-8 if that is wrong."]


@pytest.mark.parametrize(
    ("data", "line", "encoding"),
    [
        (b"name: \xc3\xa9\nx: \xe9\n", 2, "UTF-8"),
        (b"name: \xc3\xa9\nx: \xe9 \n", 2, "UTF-8"),
        (b"\xef\xbb\xbfa\nx: \xe9 \n", 2, "UTF-8"),
        ("name: é\n\nx: €".encode()[:-1], 3, "UTF-8"),
        (b"name: \x81\n", 1, "UTF-8"),
        ("\ufeffa\nb: 上\nc".encode("utf-16-le")[:-1], 3, "UTF-16-LE"),
        ("a\n\ud800b\n".encode("utf-16-be", "surrogatepass"), 2, "UTF-16-BE"),
        ("\ufeffa\nb\nc\nd".encode("utf-32-be")[:-1], 4, "UTF-32-BE"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1\x08", 1, "UTF-8"),
    ],
)
def test_a_mixed_or_damaged_file_is_refused_with_its_line_and_cause(data, line, encoding):
    with pytest.raises(UsageError, match=rf"^f:{line}: not valid {encoding} \(byte 0x..\).*mixes encodings"):
        decode(data, "f", [])


@pytest.mark.parametrize("encoding", UNICODE)
def test_a_stream_is_read_in_the_encoding_of_its_start(encoding):
    start = "first line\n".encode(encoding)
    rest = "first line\nnaïve\n".encode(encoding)[len(start) :]
    decoder = stream_decoder(start, "strict")
    assert decoder.decode(start) + decoder.decode(rest, final=True) == "first line\nnaïve\n"


def test_a_bad_byte_does_not_stop_a_stream():
    assert stream_decoder(b"caf\xe9 ok", "replace").decode(b"caf\xe9 ok", final=True) == "caf\ufffd ok"
