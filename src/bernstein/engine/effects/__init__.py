"""The effects: the code that carries out each permitted action."""
