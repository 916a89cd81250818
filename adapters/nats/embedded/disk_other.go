//go:build !linux && !darwin && !freebsd

package embedded

// freeDiskSpace is not known on this system.
func freeDiskSpace(string) int64 { return 0 }
