"""A Kafka consumer group as one more source. Only `librdkafka.py` and the two clients need the extra."""
