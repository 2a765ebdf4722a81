"""The sections of `bernstein.yaml`, one file for each. `config/settings.py` puts them together."""
