name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    # Debian, whose chromium package the browser tests use
    container: python:3.14-trixie
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          # The package version is derived from the tags
          fetch-depth: 0
      - run: git config --global --add safe.directory '*'
      - run: bash .ci/run
