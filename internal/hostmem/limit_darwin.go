package hostmem

import "golang.org/x/sys/unix"

// Limit returns twice the bytes of memory, to allow for swap that grows on demand.
func Limit() int64 {
	bytes, err := unix.SysctlUint64("hw.memsize")
	if err != nil {
		return Unknown
	}
	return 2 * int64(bytes)
}
