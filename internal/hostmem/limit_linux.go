package hostmem

import (
	"os"
	"syscall"
)

// Limit returns the bytes of memory and swap, or the limit of ulimit or of a cgroup if that is lower.
func Limit() int64 {
	limit := uint64(Unknown)
	var info syscall.Sysinfo_t
	if syscall.Sysinfo(&info) == nil {
		//nolint:unconvert // they are narrower on 32 bits
		limit = (uint64(info.Totalram) + uint64(info.Totalswap)) * uint64(info.Unit)
	}
	for _, resource := range []int{syscall.RLIMIT_AS, syscall.RLIMIT_DATA} {
		var ulimit syscall.Rlimit
		if syscall.Getrlimit(resource, &ulimit) == nil {
			limit = min(limit, ulimit.Cur)
		}
	}
	return min(int64(limit), cgroupLimit(os.DirFS("/")))
}
