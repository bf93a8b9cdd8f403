"""Measurements beside the theses' methods."""
