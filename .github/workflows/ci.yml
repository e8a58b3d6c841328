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
  checks:
    runs-on: ubuntu-latest
    # .ci/run installs system packages as root, and Debian has Chromium as an ordinary one.
    container:
      image: python:3.11-bookworm
      # The tests kill processes, which an init must reap, and Ray needs shared memory.
      options: --init --shm-size 2g
    # A first run also downloads torch, and compiles with an empty cache.
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
