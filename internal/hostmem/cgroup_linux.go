package hostmem

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// cgroupLimit returns the least memory limit of the process's cgroup and its ancestors, in
// either version of cgroups. root is the whole file system.
func cgroupLimit(root fs.FS) int64 {
	version1, version2 := "/", "/"
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup") // without it, only the roots are known
	for line := range strings.Lines(string(memberships)) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(line, ":")
		switch {
		case controllers == "":
			version2 = group
		case slices.Contains(strings.Split(controllers, ","), "memory"):
			version1 = group
		}
	}
	return min(
		leastLimit(root, "sys/fs/cgroup/memory", version1, "memory.limit_in_bytes"),
		leastLimit(root, "sys/fs/cgroup", version2, "memory.max"),
	)
}

// leastLimit reads a file of each cgroup from group up to the root. A container may show only some.
func leastLimit(root fs.FS, mount, group, file string) int64 {
	limit := int64(Unknown)
	for group = path.Join("/", group); ; group = path.Dir(group) {
		text, _ := fs.ReadFile(root, path.Join(mount, group, file)) // none, like "max", means no limit
		if bytes, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
			limit = min(limit, bytes)
		}
		if group == "/" {
			return limit
		}
	}
}
