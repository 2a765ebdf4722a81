"""Bernstein runs CLI coding agents in parallel, lands only checked work, and leaves evidence that verifies offline.

The names in `__all__` are the public Python API, which docs/python-api.md describes. Each is imported when it is first
used, so that the command starts quickly and verifying loads no engine. `__init__.pyi` lists them for type checkers.
"""

__version__ = "0.2.0"

_MODULE_BY_NAME = {
    "BernsteinError": "errors",
    "EvidenceError": "errors",
    "NewerEvidenceError": "errors",
    "UndecidedError": "errors",
    "UsageError": "errors",
    "BundleVerification": "api.public.verify",
    "LogVerification": "api.public.verify",
    "verify_bundle": "api.public.verify",
    "verify_log": "api.public.verify",
    "RunSummary": "api.public.run",
    "TaskSummary": "api.public.run",
    "run_plan": "api.public.run",
}

__all__ = ["__version__", *_MODULE_BY_NAME]


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
