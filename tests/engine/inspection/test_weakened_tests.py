"""Telling a test that lost its assertions from one that expects something new."""

import pytest

from bernstein.engine.inspection.weakened_tests import find_weakening

PYTHON = """
def check(value):
    assert value > 0

class TestTotal:
    def test_total(self):
        result = total([1, 2])
        assert result == 3

    def test_other(self):
        check(1)
"""
JS = "describe('total', () => {\n  it('adds up', () => {\n    expect(total([1, 2])).toBe(3);\n  });\n});\n"
GO = 'func TestTotal(t *testing.T) {\n\tif total() != 3 {\n\t\tt.Errorf("wrong")\n\t}\n}\n'
JAVA = "class T {\n    @Test\n    void total() {\n        assertEquals(3, sum());\n    }\n}\n"
RUST = "#[test]\nfn total() {\n    assert_eq!(sum(), 3);\n}\n"


@pytest.mark.parametrize(
    ("text", "old", "new", "weakened"),
    [
        (PYTHON, "assert result == 3", "pass", "test_total"),
        (PYTHON, "assert result == 3", "assert True", "test_total"),
        (PYTHON, "assert result == 3", "assert result == result", "test_total"),
        (PYTHON, "assert result == 3", "assert result == 3 or True", "test_total"),
        (PYTHON, "assert result == 3", "# assert result == 3", "test_total"),
        (PYTHON, "        result =", "        return\n        result =", "test_total"),
        (PYTHON, "    def test_total", "    @pytest.mark.skip\n    def test_total", "test_total"),
        (PYTHON, "def test_total", "def off_total", "test_total"),
        (PYTHON, "assert value > 0", "pass", "file"),
        (PYTHON, "class Test", "@unittest.skip('later')\nclass Test", "file"),
        (PYTHON, "def check", "def pytest_collection_modifyitems(items):\n    items.pop()\ndef check", "file"),
        (PYTHON, "def check", "def tidy():\n    with suppress(OSError):\n        return\ndef check", None),
        (PYTHON, "== 3", "== 4", None),
        (PYTHON, "total", "sum_of", None),
        (
            PYTHON,
            "check(1)\n",
            "check(1)\n\n    @pytest.mark.skipif(WIN)\n    def test_new(self):\n        pass\n",
            None,
        ),
        (JS, "it(", "it.skip(", "adds up"),
        (JS, "expect(total([1, 2])).toBe(3)", "expect(true).toBe(true)", "adds up"),
        (JS, "describe(", "describe.skip(", "file"),
        (JS, "toBe(3)", "toEqual(4)", None),
        (JS, "adds up", "sums", None),
        (GO, "t.Errorf", "t.Logf", "TestTotal"),
        (GO, "\tif", "\tt.Skip()\n\tif", "TestTotal"),
        (GO, "!= 3", "!= 4", None),
        (JAVA, "    @Test", "    @Disabled\n    @Test", "total"),
        (JAVA, "(3,", "(4,", None),
        (RUST, "#[test]\n", "#[test]\n#[ignore]\n", "total"),
        (RUST, "3)", "4)", None),
    ],
)
def test_only_a_test_that_checks_less_is_weakened(text, old, new, weakened):
    assert old in text
    found = find_weakening([("file", text, text.replace(old, new))])
    assert [*found.tests, *found.shared_code] == ([weakened] if weakened else [])


def test_a_test_that_moved_to_another_file_is_not_weakened():
    assert find_weakening([("old", GO, ""), ("new", "", GO)]).tests == ()
    assert find_weakening([("old", GO, "")]).tests == ("TestTotal",)
