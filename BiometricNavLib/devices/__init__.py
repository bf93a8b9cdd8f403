"""Digitizers and scanners, chosen in a profile."""
