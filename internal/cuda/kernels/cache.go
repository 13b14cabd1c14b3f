//go:build gpu

package kernels

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// entry is the path of a cached cubin, or "" if the user has no cache folder.
// The file holds a checksum and then the cubin: the driver does not survive
// loading a damaged one.
type entry string

func cacheEntry(p program) entry {
	root, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%q", p))
	return entry(filepath.Join(root, "logitless", "cuda", fmt.Sprintf("%s-%x", p.file, key[:16])))
}

// checksum covers the name too, so that a file under the wrong one is refused.
func (e entry) checksum(cubin []byte) []byte {
	sum := sha256.Sum256(append([]byte(filepath.Base(string(e))), cubin...))
	return sum[:]
}

func (e entry) load() (cubin []byte, ok bool) {
	data, err := os.ReadFile(string(e))
	if err != nil || len(data) <= sha256.Size {
		return nil, false
	}
	cubin = data[sha256.Size:]
	return cubin, bytes.Equal(data[:sha256.Size], e.checksum(cubin))
}

// store writes the entry whole or not at all. A cache that cannot be written
// only costs the next process a compilation, so that is no error.
func (e entry) store(cubin []byte) {
	dir := filepath.Dir(string(e))
	if e == "" || os.MkdirAll(dir, 0o700) != nil {
		return
	}
	file, err := os.CreateTemp(dir, "partial-*")
	if err != nil {
		return
	}
	_, err = file.Write(append(e.checksum(cubin), cubin...))
	if file.Close() != nil || err != nil || os.Rename(file.Name(), string(e)) != nil {
		_ = os.Remove(file.Name())
	}
}
