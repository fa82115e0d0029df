"""Programs that runs execute. Nothing imports them."""
