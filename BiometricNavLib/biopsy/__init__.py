"""Calibration, targeting and needle finding for MRI-guided biopsy."""
