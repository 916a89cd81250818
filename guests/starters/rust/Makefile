# Building needs Rust's Wasm target: rustup target add wasm32-unknown-unknown
TARGET := wasm32-unknown-unknown

# Cargo knows better than make what is stale.
.PHONY: guest.wasm test

guest.wasm:
	cargo build --release --target $(TARGET) --target-dir target
	cp target/$(TARGET)/release/guest.wasm $@

test:
	cargo test
