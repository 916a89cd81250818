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

func versionLine() string {
	var module, revision, cgo string
	if info, ok := debug.ReadBuildInfo(); ok {
		module = strings.Trim(info.Main.Version, "()")
		for _, setting := range info.Settings {
			switch {
			case setting.Key == "vcs.revision":
				revision = setting.Value
			case setting.Key == "CGO_ENABLED" && setting.Value == "1":
				cgo = ", cgo"
			}
		}
	}
	return fmt.Sprintf("router %s (commit %.12s, %s, %s/%s%s)", cmp.Or(version, module, "devel"),
		cmp.Or(commit, revision, "unknown"), runtime.Version(), runtime.GOOS, runtime.GOARCH, cgo)
}
