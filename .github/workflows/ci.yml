name: CI

on:
  push:
    branches: [main]
  pull_request:
  # These two run the stages that are too slow for every commit.
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    # The compilers and linters that .ci/run installs are this release's.
    container: debian:12
    timeout-minutes: 120
    steps:
      - name: Install what the next steps need
        run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates curl git
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Run CI
        env:
          STAGES: ${{ (github.event_name == 'schedule' || github.event_name == 'workflow_dispatch') && 'weekly' || '' }}
        run: |
          git config --global --add safe.directory '*'
          bash .ci/run ${STAGES:+"$STAGES"}
