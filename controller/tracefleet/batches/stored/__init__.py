"""What is done to batches and runs that the store holds already."""
