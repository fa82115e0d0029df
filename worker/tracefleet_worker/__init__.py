"""What runs on trace hosts and in the parser pool."""
