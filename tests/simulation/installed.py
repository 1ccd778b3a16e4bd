"""Access to the real generators, for the tests that run them."""

import os
from pathlib import Path

from simulation.generators import GeneratorEnvironment
from tests import support


def require_generators():
    """Return the installed generators, or skip the test."""
    prefix = os.environ.get("TTHCP_GENERATORS")
    environment = GeneratorEnvironment.from_prefix(Path(prefix) if prefix else None)
    support.skip_unless(
        environment.prefix.is_dir(), f"the generators are not in {environment.prefix}; `make generators` installs them"
    )
    return environment
