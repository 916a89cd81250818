package sandbox

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// cachedModules is how many compiled modules stay on disk.
const cachedModules = 32

// cacheFolder makes the folder for one module's compiled code. Its name comes
// from the metered bytes, so code from another rewriter is never found.
func cacheFolder(metered []byte) (string, error) {
	base, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(metered)
	root := filepath.Join(base, "router", "guests")
	folder := filepath.Join(root, hex.EncodeToString(sum[:]))
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return "", err
	}
	now := time.Now()
	return folder, errors.Join(os.Chtimes(folder, now, now), prune(root))
}

// prune removes the folders that were used longest ago.
func prune(root string) error {
	entries, err := os.ReadDir(root)
	if err != nil {
		return err
	}
	var folders []fs.FileInfo
	for _, entry := range entries {
		// Another process may be pruning too.
		if info, err := entry.Info(); err == nil {
			folders = append(folders, info)
		}
	}
	slices.SortFunc(folders, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, old := range folders[min(len(folders), cachedModules):] {
		err = errors.Join(err, os.RemoveAll(filepath.Join(root, old.Name())))
	}
	return err
}
