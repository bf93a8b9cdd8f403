from Testing.panels.conftest import desktop, module  # noqa: F401
