"""From MRI readouts to positions and images."""
