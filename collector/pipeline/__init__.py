"""From a parsed request to the outbox: admission, placing, back-pressure and the drain."""
