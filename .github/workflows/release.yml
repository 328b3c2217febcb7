# A tag such as v0.1.0 makes a draft release, with an archive for each platform, and the starter.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  archive:
    strategy:
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-14]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - name: Check that the tag is the version
        run: test "v$(cargo pkgid --package muster | sed 's/.*[@#]//')" = "$GITHUB_REF_NAME"
      - run: cargo test --locked --workspace
        if: runner.os == 'Linux'
      - name: Install what static programs need
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y musl-tools
          rustup target add "$(uname -m)-unknown-linux-musl"
      - run: deploy/release programs
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}
          path: target/dist/*

  starter:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-java@v4
        with:
          distribution: temurin
          java-version: "17"
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - run: deploy/release starter
      - uses: actions/upload-artifact@v4
        with:
          name: starter
          path: target/dist/*

  draft:
    needs: [archive, starter]
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Take the notes from the changelog's first section
        run: awk '/^## / { sections++; next } sections == 1' CHANGELOG.md >notes.md
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --notes-file notes.md
        env:
          GH_TOKEN: ${{ github.token }}
