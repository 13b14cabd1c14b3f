//go:build !linux

package hostmem

// PreferHugePages does nothing but on Linux.
func PreferHugePages([]byte) {}
