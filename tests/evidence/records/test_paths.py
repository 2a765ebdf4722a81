import pytest

from bernstein.evidence.records.paths import covers


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        ("src", ["src", "src/a/b.py"], ["src2", "a/src"]),
        ("*.py", ["a.py", ".b.py", "c.py/d"], ["src/a.py"]),
        ("**/*.py", ["a.py", "x/y/a.py"], ["a.pyc"]),
        ("src/**", ["src/a", "src/a/b"], ["src", "lib/src/a"]),
        ("a/**/t?/[ab].c", ["a/t1/a.c", "a/x/y/t2/b.c"], ["a/t12/a.c", "a/t1/c.c"]),
        ("app/[id]/page.js", ["app/[id]/page.js"], ["app/id/page.js"]),
        ("*a" * 40 + "*b", ["a" * 200 + "b"], ["a" * 250]),
        ("**/a/" * 40 + "b", ["a/" * 200 + "b"], ["a/" * 200 + "c"]),
    ],
)
def test_what_a_pattern_covers(pattern, inside, outside):
    assert [path for path in inside + outside if covers(pattern, path)] == inside
