"""Support for the user's git filters, merge drivers and attributes, which never run a file that an agent wrote."""
