"""Coverage-guided fuzzing of the OTLP decoders. Findings become cases in tests/test_fuzz_findings.py."""
