"""The kinds of procedure, and the steps that each leads through."""

THERMAL, RECORDED = "Thermal therapy", "Recorded data"
CINE = "Cine imaging"
VESSELS = "Vessel roadmap"
BIOPSY = "Biopsy"
PROCEDURES = {
    "Tracked imaging": ("setup", "train", "verify", "track", "register", "review"),
    "Tracking with a saved table": ("setup", "track", "register", "review"),
    CINE: ("setup", "cine", "verify", "track", "register", "review"),
    THERMAL: ("setup", "train", "verify", "track", "baselines", "temperature", "register", "review"),
    BIOPSY: ("plan", "calibrate", "aim", "confirm", "register", "review"),
    "Registration": ("register", "review"),
    VESSELS: ("vessels", "review"),
    RECORDED: ("train", "cine", "temperature", "review"),
}
SHARED_LAYOUTS = dict.fromkeys(("calibrate", "aim", "confirm"), "biopsy")
"""Any other step has the layout of its own name."""
