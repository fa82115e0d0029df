"""A trace host: the engine that makes one run, and the agent that joins it to a lab."""
