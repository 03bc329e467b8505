# A tag vVERSION publishes the archives, the three images and both Helm charts.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  build:
    strategy:
      matrix:
        # The programs then need glibc 2.39.
        include:
          - { runner: ubuntu-24.04, arch: amd64 }
          - { runner: ubuntu-24.04-arm, arch: arm64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - name: The tag must be the version in Cargo.toml
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: make dist image-ledger image-proxy LEDGER_IMAGE=ledger PROXY_IMAGE=proxy
      - if: matrix.arch == 'amd64'
        run: make test-dist
      - run: for name in ledger proxy; do docker save "$name" --output "dist/$name-image.tar"; done
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.arch }}
          path: dist

  publish:
    needs: [ci, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v7
        with:
          path: built
      - run: scripts/install-tools dist helm && printf '%s\n' "$PWD"/.tools/{dist,helm}/bin >>"$GITHUB_PATH"
      - name: Push the images and the charts
        run: |
          version=${GITHUB_REF_NAME#v} registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          crane auth login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          crane push built/amd64/filter-image "$registry/idempotency-filter:$version"
          for name in ledger proxy; do
            image=$registry/idempotency-$name:$version
            crane push "built/amd64/$name-image.tar" "$image-amd64"
            crane push "built/arm64/$name-image.tar" "$image-arm64"
            crane index append --tag "$image" --manifest "$image-amd64" --manifest "$image-arm64"
          done
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for chart in ledger filter; do
            helm package "envoy/istio/$chart"
            helm push "idempotency-$chart-$version.tgz" "oci://$registry/charts"
          done
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes built/*/*.tar.gz*
