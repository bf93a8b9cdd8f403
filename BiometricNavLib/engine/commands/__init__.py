"""What the operator can tell the engine."""
