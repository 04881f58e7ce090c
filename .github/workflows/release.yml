# Builds the wheel for each platform, and tests it there. A tag also gets a draft release with them.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: "1.95.0"
          manylinux: "2_28"
          working-directory: adapters/python
          args: --release --locked --strip --out dist
      - name: Test the installed wheel
        run: |
          pip install -r adapters/python/requirements.txt adapters/python/dist/*.whl
          pytest -c adapters/python/pyproject.toml adapters/python/tests adapters/agent-zero/tests
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: adapters/python/dist/*.whl
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      # The pattern matches nothing, and so fails, if the tag is not the version in Cargo.toml.
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes runbus-"${GITHUB_REF_NAME#v}"-*.whl
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
