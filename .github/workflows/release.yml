# A tag `vVERSION` builds everything and publishes it. A run by hand only builds.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUST: 1.95.0

jobs:
  audit:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - name: The tag names this version
        if: github.ref_type == 'tag'
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          rust-version: ${{ env.RUST }}

  wheel:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: ${{ env.RUST }}
          manylinux: ${{ runner.os == 'Linux' && '2_28' || 'off' }}
          args: --release --out dist
      - name: It installs and runs
        run: |
          pip install dist/*.whl
          cd "$RUNNER_TEMP"
          python -c 'import rollway'
          rollway demo
      - uses: actions/upload-artifact@v4
        with:
          name: file-wheel-${{ matrix.runner }}
          path: dist/*.whl

  # The static tunnel is taken from its image, so the two are the same file.
  images:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
      - name: Build
        run: |
          docker build -f deploy/Dockerfile --target gateway -t "rollway:$ARCH" .
          docker build -f deploy/Dockerfile --target tunnel -t "rollway-tunnel:$ARCH" .
          docker cp "$(docker create "rollway-tunnel:$ARCH"):/rollway" "rollway-tunnel-linux-$ARCH"
          docker save -o "images-$ARCH.tar" "rollway:$ARCH" "rollway-tunnel:$ARCH"
      - name: They run, and the tunnel is static
        run: |
          docker run --rm --network none --read-only --volume /data "rollway:$ARCH" demo
          docker run --rm --network none --read-only "rollway-tunnel:$ARCH" --version
          file "rollway-tunnel-linux-$ARCH" | grep -E 'static(-pie|ally) linked'
      - uses: actions/upload-artifact@v4
        with:
          name: file-tunnel-${{ matrix.arch }}
          path: rollway-tunnel-linux-${{ matrix.arch }}
      - uses: actions/upload-artifact@v4
        with:
          name: images-${{ matrix.arch }}
          path: images-${{ matrix.arch }}.tar

  publish:
    if: github.event_name == 'push'
    needs: [audit, wheel, images]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v5
        with: {pattern: "images-*", path: images, merge-multiple: true}
      - uses: actions/download-artifact@v5
        with: {pattern: "file-*", path: files, merge-multiple: true}
      - name: Push the images
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for archive in images/*.tar; do docker load -i "$archive"; done
          for name in rollway rollway-tunnel; do
            image="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/$name:${GITHUB_REF_NAME#v}"
            for arch in amd64 arm64; do
              docker tag "$name:$arch" "$image-$arch"
              docker push "$image-$arch"
            done
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done
      - name: Make the release
        working-directory: files
        run: |
          sha256sum -- * >../SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag \
            --generate-notes ./* ../SHA256SUMS
