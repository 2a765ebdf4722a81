# What `__init__.py` exports lazily, for type checkers and editors. A test keeps the two the same.

from bernstein.api.public.run import RunSummary, TaskSummary, run_plan
from bernstein.api.public.verify import BundleVerification, LogVerification, verify_bundle, verify_log
from bernstein.errors import BernsteinError, EvidenceError, NewerEvidenceError, UndecidedError, UsageError

__version__: str

__all__ = [
    "BernsteinError",
    "BundleVerification",
    "EvidenceError",
    "LogVerification",
    "NewerEvidenceError",
    "RunSummary",
    "TaskSummary",
    "UndecidedError",
    "UsageError",
    "__version__",
    "run_plan",
    "verify_bundle",
    "verify_log",
]
