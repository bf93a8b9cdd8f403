"""Phantoms and virtual devices."""
