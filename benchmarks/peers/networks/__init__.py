"""The peers of the mode `networks`. An operator here is the name of one of `models.MODELS`."""
