#!/bin/sh
# rustdoc, writing JSON. Were RUSTC_BOOTSTRAP set for cargo itself, every dependency would be rebuilt.
RUSTC_BOOTSTRAP=1 exec rustdoc -Z unstable-options --output-format json "$@"
