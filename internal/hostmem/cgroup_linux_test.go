package hostmem

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

func TestCgroupLimit(t *testing.T) {
	for name, c := range map[string]struct {
		memberships string
		limits      map[string]string
		want        int64
	}{
		"none":    {"", nil, Unknown},
		"its own": {"0::/job/step\n", map[string]string{"job/memory.max": "max\n", "job/step/memory.max": "300\n"}, 300},
		"an ancestor's": {
			"0::/job/step\n",
			map[string]string{"job/memory.max": "200\n", "job/step/memory.max": "300\n", "other/memory.max": "1\n"},
			200,
		},
		"version 1": {
			"5:cpu,cpuacct:/other\n4:hugetlb,memory:/slurm/job:7\n0::/\n",
			map[string]string{
				"memory/memory.limit_in_bytes":             "9223372036854771712\n",
				"memory/slurm/job:7/memory.limit_in_bytes": "400\n",
				"memory/other/memory.limit_in_bytes":       "1\n",
			},
			400,
		},
		"a container that shows its own as the root": {"0::/docker/1f\n", map[string]string{"memory.max": "500\n"}, 500},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.memberships)}}
		for file, limit := range c.limits {
			root["sys/fs/cgroup/"+file] = &fstest.MapFile{Data: []byte(limit)}
		}
		require.Equal(t, c.want, cgroupLimit(root), name)
	}
}
