"""Training and predicting on a Dask DataFrame, whose rows stay on the workers."""
