"""What attributes mean: slots, failure and retry evidence."""
