"""A Kafka consumer group as one more source. Only `client.py` needs the extra `kafka`."""
