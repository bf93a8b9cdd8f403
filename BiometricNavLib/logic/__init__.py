"""What the Slicer module does, without Qt."""
