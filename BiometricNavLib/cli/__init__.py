"""The biometricnav command."""
