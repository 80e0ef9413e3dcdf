name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # The scripts install Debian packages and make namespaces, so they run as root in a privileged Debian container.
  # Its Rust is the minimum version, `rust-version` in Cargo.toml.
  scripts:
    name: ${{ matrix.name }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: rust:1.95-bookworm
      options: --privileged
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: checks
            script: .ci/run
          - name: packaging
            script: |
              apt-get install --yes --no-install-recommends jq procps systemd
              micromamba create --yes --prefix /opt/packaging --override-channels --channel conda-forge \
                actionlint=1.7.12 buildah=1.43.0 docker-compose=5.5.1 netavark=1.17.2
              export PATH="/opt/packaging/bin:$PATH"
              tests/packaging/install
              tests/packaging/image
              ABIDE_BIN=target/packaging/release/abide tests/packaging/lint
          - name: cross
            script: |
              apt-get install --yes --no-install-recommends qemu-user-static
              tests/packaging/cross
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The install test clones this checkout, and cargo cannot fetch from a shallow one.
          fetch-depth: 0
      - name: Prepare
        run: |
          git config --global --add safe.directory '*'
          rustup component add clippy rustfmt
          apt-get update
          apt-get install --yes --no-install-recommends chromium iproute2 npm prometheus python3-venv shellcheck
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Run
        run: ${{ matrix.script }}

  macos:
    runs-on: macos-15
    timeout-minutes: 45
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Prepare
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy
          # Linux answers on all of 127.0.0.0/8, and macOS only on the addresses that it is given.
          for address in 127.0.0.2 127.0.0.7 127.0.99.1; do sudo ifconfig lo0 alias "$address"; done
      - run: cargo clippy --locked --all-targets -- --deny warnings
      - run: ulimit -n 8192 && cargo test --locked --no-fail-fast

  # The action on real runners. tests/tools/test_action.py has only a stand-in for one.
  action:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, macos-15]
    env:
      RUSTUP_TOOLCHAIN: "1.95"
      API: http://127.0.0.1:9000
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          python3 tests/packaging/flaky_echo.py 9000 >/dev/null 2>&1 &
      - uses: ./
        with:
          args: --env API
      - run: curl --silent --show-error --fail --request PUT --data rescued "$API/file" | grep rescued

  # What tests/packaging/image cannot show: that the real base image builds it, and that an engine runs it.
  docker:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: docker build --tag abide .
      - run: docker run --rm --read-only --network none abide demo
