name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          # The package version is derived from the tag
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - name: Build the wheel and the source distribution
        run: |
          pip install build
          python -m build
          test -f dist/brainseg_bids-"${GITHUB_REF_NAME#v}"-py3-none-any.whl
      - name: Build the image, and run the demo in it
        run: |
          version=${GITHUB_REF_NAME#v}
          image=brainseg-bids:$version
          docker build --build-arg VERSION="$version" --tag "$image" .
          docker run --rm "$image" --version | grep --fixed-strings "$version"
          docker run --rm --network none --entrypoint brainseg "$image" demo /tmp/demo
          docker save "$image" | gzip >"dist/brainseg-bids-$version.docker.tar.gz"
      - uses: actions/upload-artifact@v6
        with:
          name: brainseg-bids-${{ github.ref_name }}
          path: dist/
          compression-level: 0
