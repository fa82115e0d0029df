"""Keeps sealed runs on the host until the store has them."""
