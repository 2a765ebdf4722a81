"""The one API. The command line is a thin view of it."""
