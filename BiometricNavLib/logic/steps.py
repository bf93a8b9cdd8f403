"""The kinds of procedure, and the steps that each leads through."""

THERMAL, RECORDED = "Thermal therapy", "Recorded data"
CINE = "Cine imaging"
PROCEDURES = {
    "Tracked imaging": ("setup", "train", "verify", "track", "review"),
    "Tracking with a saved table": ("setup", "track", "review"),
    CINE: ("setup", "cine", "verify", "track", "review"),
    THERMAL: ("setup", "train", "verify", "track", "baselines", "temperature", "review"),
    RECORDED: ("train", "cine", "temperature", "review"),
}
