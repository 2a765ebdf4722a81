from bernstein.evidence.records import events, spec  # noqa: F401 - these import every stored class
from bernstein.evidence.records.always_written import ALWAYS_WRITTEN
from bernstein.evidence.records.base import FrozenModel


def descendants(model):
    return [found for child in model.__subclasses__() for found in (child, *descendants(child))]


def test_every_entry_names_a_stored_class_and_its_fields():
    """A key that missed the renaming of its class would silently change the bytes that are hashed."""
    stored = {model.__name__: model for model in descendants(FrozenModel) if ".evidence.records." in model.__module__}
    assert ALWAYS_WRITTEN.keys() - stored.keys() == set()
    for name, fields in ALWAYS_WRITTEN.items():
        assert set(fields.split()) <= stored[name].model_fields.keys(), name
