"""The names of the methods, apart from their code so that a panel or a command can list them cheaply."""

METHODS = ("default", "rigid", "three-stage", "multi-slice")
"""The last two are the thesis's."""
