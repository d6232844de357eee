# Any Debian 12 image will do as the base.
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim

FROM ${BASE_IMAGE} AS python
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libgomp1 python3 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt

FROM python AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
COPY pyproject.toml requirements.lock README.md LICENSE /src/
COPY bids_app /src/bids_app
# ANTsPy has Linux wheels for x86-64 alone.
RUN extras=dask && if [ "$(uname -m)" = x86_64 ]; then extras=ants,dask; fi \
    && python3 -m venv /opt/morphoflow \
    && /opt/morphoflow/bin/pip install --no-cache-dir --constraint /src/requirements.lock "/src[$extras]" \
    && /opt/morphoflow/bin/pip uninstall --yes pip
COPY container /opt/morphoflow/container
RUN /opt/morphoflow/container/fill-caches && chmod -R a+rX /opt/morphoflow

FROM python
ARG VERSION=0.3.0
ARG REVISION=unknown
LABEL org.opencontainers.image.title="morphoflow" \
      org.opencontainers.image.description="Brain volumes, blood flow, age norms and classifiers for dementia imaging" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="${VERSION}" \
      org.opencontainers.image.revision="${REVISION}"
COPY --from=build /opt/morphoflow /opt/morphoflow
RUN for command in morphoflow morphoflow-patient morphoflow-simulate morphoflow-brainlife dask python; do \
        ln -s /opt/morphoflow/container/launch "/usr/local/bin/$command"; \
    done
ENV LANG=C.UTF-8
ENTRYPOINT ["/usr/local/bin/morphoflow"]
