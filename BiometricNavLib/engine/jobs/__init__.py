"""What the worker process does, for the engine and for the logic."""
