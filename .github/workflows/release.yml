# A tag such as v0.1.0 makes a draft release, with an archive for each platform.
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
        # An archive runs on any Linux whose glibc is as new as its builder's, so the builders are old.
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-14]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - name: Check that the tag is the version
        run: test "v$(cargo pkgid --package muster | sed 's/.*@//')" = "$GITHUB_REF_NAME"
      - run: cargo test --locked --workspace
        if: runner.os == 'Linux'
      - run: deploy/release
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}
          path: target/dist/*

  draft:
    needs: archive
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
