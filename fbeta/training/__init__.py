"""Turn the caller's data into a model. Start reading at `train`."""
