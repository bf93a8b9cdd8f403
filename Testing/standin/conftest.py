from Testing.standin.fixtures import desktop  # noqa: F401
