"""What every echo, readout and image passes through, and the state that they share."""
