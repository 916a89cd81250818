# This module stands alone, even in a folder under a go.work file.
export GOWORK := off

# Go knows better than make what is stale.
.PHONY: guest.wasm test

guest.wasm:
	GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -trimpath -buildvcs=false -o $@ .

test:
	go test ./...
