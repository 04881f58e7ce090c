"""What this package raises, and where it logs."""

import logging

log = logging.getLogger("runbus")


class HubError(Exception):
    """A hub could not be started or reached, or it refused a worker or a run."""


class RunEnded(Exception):
    """The run is over and takes nothing more. Let this leave the agent's function."""
