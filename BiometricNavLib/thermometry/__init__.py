"""Proton resonance frequency thermometry and thermal dose: arrays in, results out."""
