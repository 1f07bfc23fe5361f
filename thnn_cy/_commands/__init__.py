"""The `thnn-cy` commands that take a saved network."""
