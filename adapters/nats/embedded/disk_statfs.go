//go:build linux || darwin || freebsd

package embedded

import "golang.org/x/sys/unix"

// freeDiskSpace returns the bytes that this user may still write under dir, or 0 if that is not known.
func freeDiskSpace(dir string) int64 {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) != nil {
		return 0
	}
	return int64(stat.Bavail) * int64(stat.Bsize) //nolint:unconvert // the types differ between systems
}
