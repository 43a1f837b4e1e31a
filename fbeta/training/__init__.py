"""From the caller's data to a model. `train` is the place to start reading."""
