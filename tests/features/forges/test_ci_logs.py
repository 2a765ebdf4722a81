import pytest

from bernstein.features.forges.ci_logs import MAX_CHARS, failure_excerpt


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_the_first_error_of_a_long_log_is_kept_with_the_command_and_the_ending(encoding, ending):
    passed = [f"test_{number} PASSED" for number in range(5000)]
    set_up, cause = ["##[group]Run pip install", "error: retrying"], ["a.py:3: in f", "E   KeyError: 'größe'"]
    lines = [*set_up, "##[group]Run pytest", *passed, *cause, *passed, "10%\r100%", "##[error]Exit 1", "Post job"]
    found = failure_excerpt(ending.join(lines).encode(encoding))
    assert found.startswith("##[group]Run pytest\n[…]\n")
    assert "\n".join(cause) in found
    assert found.endswith("test_4999 PASSED\n100%\n##[error]Exit 1")
    assert len(found) < 2000


@pytest.mark.parametrize("end", [b"", b"\r", b"\r\n"])
def test_a_log_whose_lines_end_in_returns_alone_is_read_line_by_line(end):
    lines = [b"set-up", b"##[group]Run pytest", b"E   KeyError", b"##[error]Exit 1", b"Post job"]
    assert failure_excerpt(b"\r".join(lines) + end) == "##[group]Run pytest\nE   KeyError\n##[error]Exit 1"


@pytest.mark.parametrize(
    "log", [b"", b"\xff\x00\x1b]0;x\x07" * 10**5, b"error\n" * 10**5], ids=["empty", "binary", "errors"]
)
def test_any_log_gives_a_short_printable_text(log):
    found = failure_excerpt(log)
    assert len(found) <= MAX_CHARS
    assert found.replace("\n", "").isprintable()
