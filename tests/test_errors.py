import pickle
import pkgutil
from importlib import import_module

import bids_app
from bids_app.errors import MorphoflowError


def descendants(kind):
    return [kind, *(below for child in kind.__subclasses__() for below in descendants(child))]


def test_every_error_survives_the_way_back_from_a_worker():
    """An error that cannot be unpickled breaks the pool, and is then reported as a worker that ran out of memory."""
    for module in pkgutil.walk_packages(bids_app.__path__, "bids_app."):
        if not module.name.endswith(".ants"):
            import_module(module.name)
    kinds = descendants(MorphoflowError)
    assert len(kinds) > 10
    for kind in kinds:
        error = kind("The cause.")
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), copy.exit_code) == (kind, str(error), error.exit_code)
