"""The kinds of procedure, and the steps that each leads through."""

PROCEDURES = {
    "Tracked imaging": ("setup", "train", "verify", "track", "review"),
    "Tracking with a saved table": ("setup", "track", "review"),
    "Recorded data": ("train", "review"),
}
