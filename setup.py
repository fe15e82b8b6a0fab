"""Builds the optional native module. Everything else about the package is in pyproject.toml."""

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension("otel_bridge.native._speedups", ["otel_bridge/native/_speedups.pyx"], optional=True)
    ]
)
