"""The optional libraries, checked before any work that needs them."""

from importlib import import_module

from bids_app.errors import UsageError


def check_ants(registration: str, bias: str) -> None:
    """Refuse a choice of ANTsPy's methods where it cannot be imported."""
    chosen = {"--registration ants": registration == "ants", "--bias n4": bias == "n4"}
    if options := [option for option, given in chosen.items() if given]:
        try:
            import_module("ants")
        except ImportError as error:
            raise UsageError(
                f"{' with '.join(options)} needs ANTsPy, which cannot be imported ({error}). Install morphoflow with "
                'its extra, as in pip install ".[ants]", or keep the default. ANTsPy has no wheel for Linux on Arm.'
            ) from error
