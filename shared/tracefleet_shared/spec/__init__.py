"""Templates, plans, batches and host files: what users write, and what it means."""
