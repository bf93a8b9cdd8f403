"""The module's Qt panel."""
