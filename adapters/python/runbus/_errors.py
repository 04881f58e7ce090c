"""What this package raises."""


class HubError(Exception):
    """A hub could not be started or reached, or it turned this worker away."""


class RunEnded(Exception):
    """The run is over and takes nothing more. Let this leave the agent's function."""
