# shellcheck shell=bash
# The two binaries that tests run. Source this from the top of the checkout.

TARGET=${CARGO_TARGET_DIR:-$PWD/target}

# Both functions take the path to copy the result to, so that a later build cannot replace it under a running test.
build_debug_binary() {
  cargo build --locked -p imds-broker && cp "$TARGET/debug/imds-broker" "$1"
}

# As the Dockerfile builds it: optimised, static, and without the simulator.
build_image_binary() {
  nice cargo rustc --locked --release -p imds-broker --bin imds-broker --no-default-features \
    -- -C target-feature=+crt-static && cp "$TARGET/release/imds-broker" "$1"
}
