"""Whole simulated procedures."""
