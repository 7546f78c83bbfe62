"""The `imedrl` command. `main` declares its options, and the other modules do the work."""

from imedrl_jax.cli.main import app

__all__ = ["app"]
