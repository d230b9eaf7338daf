# Tests every change. A tag such as v0.4.0 also publishes the image and the chart to this repository's packages, and
# makes a release that has the wheel and the chart.
name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    # The tests need Debian, mounts, loop devices and cgroups. The volumes keep their files off the container's overlay.
    container:
      image: python:3.11-bookworm
      options: --privileged --init --cgroupns=host
      volumes: ["/dev:/dev", /tmp, /var/tmp]
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # the tests install earlier releases from their commits
          persist-credentials: false
      - name: Let git use a checkout that another user owns
        run: git config --system --add safe.directory '*'
      - name: Allow user namespaces without root, as Debian does
        run: echo 0 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: .ci/run
      - if: github.ref_type == 'tag'
        run: make test-cluster ARGS="-m release"

  publish:
    if: github.ref_type == 'tag'
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: write
      packages: write
    env:
      PLATFORMS: linux/amd64,linux/arm64
      BUILDAH_FLAGS: --label=org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: sudo apt-get update && sudo apt-get install --yes buildah skopeo qemu-user-static
      - uses: azure/setup-helm@v5
      - run: make dist IMAGE="ghcr.io/${GITHUB_REPOSITORY,,}"
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          deploy/release publish "$GITHUB_REF_NAME"
          gh release create "$GITHUB_REF_NAME" dist/*.whl dist/*.tgz --verify-tag \
            --notes "[Changes and upgrade steps]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md)"
