"""The argument parser of every command."""

import argparse
from typing import NoReturn

from bids_app.errors import UsageError


class Parser(argparse.ArgumentParser):
    """A parser that raises our own error, since the execution specification reserves argparse's exit code 2."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")
