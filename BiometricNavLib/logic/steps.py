"""The kinds of procedure, and the steps that each leads through."""

THERMAL, RECORDED = "Thermal therapy", "Recorded data"
PROCEDURES = {
    "Tracked imaging": ("setup", "train", "verify", "track", "review"),
    "Tracking with a saved table": ("setup", "track", "review"),
    THERMAL: ("setup", "train", "verify", "track", "baselines", "temperature", "review"),
    RECORDED: ("train", "temperature", "review"),
}
