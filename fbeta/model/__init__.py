"""A whole model, of any number of classes: its settings, its training and its use."""
