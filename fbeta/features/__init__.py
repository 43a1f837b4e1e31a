"""Scaling, and the encoding of categories and gaps: fitted on training rows, kept in the model."""
