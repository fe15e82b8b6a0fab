"""The pipeline inside an instrumented process."""
