# From the repository's root: docker build --file deploy/Dockerfile --tag otel-bridge:0.2.0 .
ARG PYTHON=3.11

FROM python:${PYTHON}-bookworm AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/otel-bridge
RUN /opt/otel-bridge/bin/pip install --no-cache-dir '.[kafka]'
# The install passes over a native module that fails to compile, and the image must not.
RUN /opt/otel-bridge/bin/python -I -c 'import otel_bridge.native._speedups, confluent_kafka'
RUN /opt/otel-bridge/bin/pip uninstall --yes pip setuptools

FROM python:${PYTHON}-slim-bookworm
COPY --from=build /opt/otel-bridge /opt/otel-bridge
RUN install --directory --owner 10001 --group 10001 --mode 0700 /var/lib/otel-bridge
USER 10001:10001
ENV PATH=/opt/otel-bridge/bin:$PATH OTEL_BRIDGE_DATA_DIR=/var/lib/otel-bridge/data
VOLUME /var/lib/otel-bridge
EXPOSE 4317 4318
ENTRYPOINT ["otel-bridge"]
CMD ["collect", "--grpc=0.0.0.0:4317", "--http=0.0.0.0:4318"]
