# Builds the files of a release on each platform, and tests them there. A tag also gets a draft release
# with them.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # The container's glibc is older than the runner's, so the program runs on more systems.
          - { runner: ubuntu-24.04, container: "rust:1.95-bookworm" }
          - { runner: ubuntu-24.04-arm, container: "rust:1.95-bookworm" }
          - { runner: macos-15 }
          - { runner: macos-15-intel }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: "22"
      - if: runner.os == 'Linux'
        run: apt-get update && apt-get install --yes --no-install-recommends python3-pip python3-venv
      - if: runner.os == 'macOS'
        uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - if: runner.os == 'macOS'
        run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
      - run: .ci/release target/dist
      - run: tests/release/run target/dist
      - run: adapters/python/check target/dist/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/dist
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: built
      # Every platform has built the npm package, and the last copy stays.
      - run: |
          mkdir dist
          for platform in built/*; do cp "$platform"/* dist; done
      - name: The tag is the version in Cargo.toml, and the files are whole
        working-directory: dist
        run: |
          ls "runbus-browser-${GITHUB_REF_NAME#v}.tgz"
          sha256sum --check ./*.sha256
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
