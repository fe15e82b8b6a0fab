"""What attributes mean: slots, status and token usage."""
