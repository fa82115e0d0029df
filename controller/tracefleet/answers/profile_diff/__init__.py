"""Which functions gained or lost time between two sides. Pure."""
