"""Vessel roadmaps from a contrast run."""
