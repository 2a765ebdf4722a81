"""Actions that an operator takes outside any run."""
