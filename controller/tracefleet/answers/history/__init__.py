"""What changed over the batches of one name, and when."""
