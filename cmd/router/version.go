package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
)

// `make dist` sets these through the linker. Other builds go by what Go recorded.
var version, commit string

// release returns the version alone.
func release() string {
	var module string
	if info, ok := debug.ReadBuildInfo(); ok {
		module = strings.Trim(info.Main.Version, "()")
	}
	return cmp.Or(version, module, "devel")
}

func versionLine() string {
	var revision, cgo string
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			switch {
			case setting.Key == "vcs.revision":
				revision = setting.Value
			case setting.Key == "CGO_ENABLED" && setting.Value == "1":
				cgo = ", cgo"
			}
		}
	}
	return fmt.Sprintf("router %s (commit %.12s, %s, %s/%s%s)", release(),
		cmp.Or(commit, revision, "unknown"), runtime.Version(), runtime.GOOS, runtime.GOARCH, cgo)
}
