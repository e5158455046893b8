ARG BASE=python:3.14-slim

FROM ${BASE} AS build
COPY pyproject.toml hatch_build.py README.md LICENSE NOTICE /src/
COPY brainseg_bids /src/brainseg_bids
# The build context has no git history. Without VERSION, the version holds a hash of the sources
ARG VERSION=
RUN if [ -n "$VERSION" ]; then echo "$VERSION" > /src/brainseg_bids/VERSION; fi
# pip compiles the bytecode, which a read-only image could never do later
RUN python3 -m venv /opt/brainseg \
    && /opt/brainseg/bin/pip install --no-cache-dir "/src[registration]" \
    && /opt/brainseg/bin/pip uninstall --yes pip \
    && cd /opt/brainseg/lib/python3*/site-packages \
    && find pandas scipy numba networkx matplotlib nibabel pywt traits -name tests \
        -prune -exec rm -r {} +

FROM ${BASE}
COPY --from=build /opt/brainseg /opt/brainseg
ENV PATH=/opt/brainseg/bin:/usr/local/bin:/usr/bin:/bin \
    LANG=C.UTF-8 \
    PYTHONNOUSERSITE=1 \
    NIPYPE_NO_ET=1 \
    NO_ET=1 \
    ORT_DISABLE_TELEMETRY=1
LABEL org.opencontainers.image.title="brainseg-bids" \
      org.opencontainers.image.description="Brain tissue segmentation as a BIDS-App" \
      org.opencontainers.image.licenses="Apache-2.0"
ENTRYPOINT ["/opt/brainseg/bin/brainseg-bids"]
