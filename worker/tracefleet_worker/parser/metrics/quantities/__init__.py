"""Numbers and units as programs print them."""
