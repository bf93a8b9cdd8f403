"""The words by which the panel and scripts choose how to browse."""

TOGETHER, VERSIONS, MOTION = WAYS = "As it happened", "Changes, motion compensated", "Motion of one version"
"""Lasso's figure 4-8: along the diagonal, down a column, and along a row."""
NEWEST = "Newest"
