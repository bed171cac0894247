from tests.support.cli import run

__all__ = ["run"]
