"""Estimates of generalisation that need a fit: resampling, bounds, and their comparison."""
