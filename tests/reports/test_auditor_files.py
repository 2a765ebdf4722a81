from bernstein.reports.auditor_files import auditor_files
from tests.support.verifiers import AUDIT


def test_a_checkout_gives_the_two_verifiers_of_its_audit_folder():
    assert auditor_files() == {name: (AUDIT / name).read_bytes() for name in ("verify.html", "verify.py")}
