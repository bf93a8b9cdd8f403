"""The procedure record."""
