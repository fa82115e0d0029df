"""The contracts between the controller, the hosts and the parser pool."""

__version__ = "0.1.0"
