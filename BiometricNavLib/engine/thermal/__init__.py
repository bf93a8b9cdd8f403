"""Live thermometry: the process that measures the record's frames, and the engine's side of it."""
