"""A whole model, of any number of classes: its settings, its fitting, its use and its file."""
