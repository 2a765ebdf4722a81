"""The wheelhouse: a signed folder of wheels, from which an air-gapped site installs Bernstein."""
