# Makes images with the names that the Dockerfile begins from, so that a test needs no registry.
# tests/image/run reads this file, and provides `podman`, `$root` and `$scratch`.
# shellcheck shell=bash disable=SC2154

# The image that the Dockerfile names, such as debian:bookworm-slim for `debian`.
base_name() {
    grep --only-matching --perl-regexp "^FROM \K$1:\S+" "$root/Dockerfile"
}

# Imports Debian's smallest system with the packages in $2, from the mirror that apt uses here, as
# the image $1. Further arguments are for `podman import`.
import_debian() {
    local name=$1 packages=$2 mirror suite
    shift 2
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    suite=$(base_name debian | sed 's/^debian://; s/-slim$//')
    mmdebstrap --quiet --variant=minbase --include="$packages" "$suite" "$scratch/base.tar" \
        "${mirror:?apt knows no mirror of Debian, so run apt-get update}"
    podman import --quiet "$@" "$scratch/base.tar" "$name"
    rm "$scratch/base.tar"
}

make_debian_stand_in() {
    import_debian "$(base_name debian)" apt
}

# The image has a C compiler. This machine lends it Rust and the crates, through the flags for
# `podman build` that this function adds to `build_flags`.
make_rust_stand_in() {
    import_debian "$(base_name rust)" gcc,libc6-dev \
        --change "ENV PATH=/rust/bin:/usr/bin:/usr/sbin" \
        --change "ENV CARGO_HOME=/cargo" \
        --change "ENV CARGO_NET_OFFLINE=true"
    cargo fetch --locked --manifest-path "$root/Cargo.toml"
    build_flags+=(--volume "$(rustc --print sysroot):/rust:ro")
    build_flags+=(--volume "${CARGO_HOME:-$HOME/.cargo}/registry:/cargo/registry:O")
}
