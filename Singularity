# Wraps the image that the Dockerfile builds. See docs/containers.md.
Bootstrap: {{ BOOTSTRAP }}
From: {{ IMAGE }}

%arguments
    BOOTSTRAP=docker-daemon
    IMAGE=brainseg-bids:latest

%environment
    # The host's packages must not take the place of the image's
    unset PYTHONPATH PYTHONHOME

%runscript
    exec /opt/brainseg/bin/brainseg-bids "$@"
