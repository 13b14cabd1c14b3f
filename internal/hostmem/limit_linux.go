package hostmem

import (
	"os"
	"strconv"
	"strings"
	"syscall"
)

// Limit returns the bytes of memory and swap, or the limit of ulimit or of a container if that is lower.
func Limit() int64 {
	limit := uint64(Unknown)
	var info syscall.Sysinfo_t
	if syscall.Sysinfo(&info) == nil {
		limit = (uint64(info.Totalram) + uint64(info.Totalswap)) * uint64(info.Unit) //nolint:unconvert // they are narrower on 32 bits
	}
	for _, resource := range []int{syscall.RLIMIT_AS, syscall.RLIMIT_DATA} {
		var ulimit syscall.Rlimit
		if syscall.Getrlimit(resource, &ulimit) == nil {
			limit = min(limit, ulimit.Cur)
		}
	}
	for _, path := range []string{"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"} {
		text, _ := os.ReadFile(path) // without the file, as with "max" in it, there is no limit
		if bytes, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
			limit = min(limit, bytes)
		}
	}
	return int64(limit)
}
