"""The command line. Commands import the library only once they run, so `--help` is quick."""

from bayestpp.cli.app import main

__all__ = ["main"]
