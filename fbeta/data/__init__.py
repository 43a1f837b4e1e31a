"""Turns the tables and labels that users pass into rows of numbers."""
