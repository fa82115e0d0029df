"""The lab under docker compose: `make compose-check`."""
