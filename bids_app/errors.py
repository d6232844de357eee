"""Faults that a user can mend. A message names the file, the cause and the remedy.

Exit codes are those of the BIDS execution specification.
"""


class MorphoflowError(Exception):
    """A fault that is shown as a message, without a traceback."""

    exit_code = 1


class InvalidDatasetError(MorphoflowError):
    """The input folder is not a BIDS dataset."""

    exit_code = 16


class NothingSelectedError(MorphoflowError):
    """The filters match no scan."""

    exit_code = 18


class UsageError(MorphoflowError):
    """The options are wrong, or do not fit together."""

    exit_code = 64


class DataError(MorphoflowError):
    """An input exists, but its content cannot be used."""

    exit_code = 65


class MissingInputError(MorphoflowError):
    """An input does not exist."""

    exit_code = 66


class OutputError(MorphoflowError):
    """An output cannot be created."""

    exit_code = 73
