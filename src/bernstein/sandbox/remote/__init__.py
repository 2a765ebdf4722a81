"""Sandboxes that share no disk and no network with the engine. One byte stream carries everything.

`base.Remote` is the base class of such back ends, and `exchange` is the engine's end of the stream. `link`,
`file_archive` and `container_init` are sent into the container as source text, so they may use only the standard
library of Python 3.9.
"""
