# Any Debian 12 image will do as the base.
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim

FROM ${BASE_IMAGE} AS python
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libgomp1 python3 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt

# The libraries come before the source, so that a change to it does not install them again.
FROM python AS libraries
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
COPY pyproject.toml requirements.lock /src/
# An empty package stands in for ours. ANTsPy has Linux wheels for x86-64 alone.
RUN extras=dask && if [ "$(uname -m)" = x86_64 ]; then extras=ants,dask; fi \
    && cp -r /src /empty && cd /empty && mkdir bids_app && touch README.md LICENSE bids_app/NOTICE \
    && echo '__version__ = "0"' >bids_app/__init__.py \
    && python3 -m venv /opt/morphoflow \
    && /opt/morphoflow/bin/pip install --no-cache-dir --constraint requirements.lock ".[$extras]"

FROM libraries AS build
COPY README.md LICENSE /src/
COPY bids_app /src/bids_app
RUN /opt/morphoflow/bin/pip install --no-cache-dir --no-deps /src && /opt/morphoflow/bin/pip uninstall --yes pip
COPY container /opt/morphoflow/container
# Any user may read all of it. `chmod -R` would copy every library into this layer.
RUN /opt/morphoflow/container/fill-caches \
    && find /opt/morphoflow \( ! -perm -o+r -o -perm -u+x ! -perm -o+x \) -exec chmod a+rX {} +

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
