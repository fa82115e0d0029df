"""The contracts between the controller, the hosts and the parser pool."""

__version__ = "0.2.0"
