"""From ultrasound echoes to positions."""
