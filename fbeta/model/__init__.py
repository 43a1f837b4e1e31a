"""A fitted model and all that it can answer. Nothing here imports training."""
