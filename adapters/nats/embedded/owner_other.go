//go:build !unix

package embedded

import "io/fs"

func ownedByThisUser(fs.FileInfo) bool { return true }
