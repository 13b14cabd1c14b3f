// Package hostmem refuses allocations that the host cannot hold, for which Go would end the process.
package hostmem

import (
	"fmt"
	"math"
	"runtime"
	"runtime/metrics"
)

// Unknown is the limit where the system does not say.
const Unknown = math.MaxInt64

// smallest keeps the cost of asking the system away from small allocations.
const smallest = 16 << 20

// Check returns an error if so many more bytes would take the heap beyond the Limit.
func Check(bytes int64) error {
	if bytes < smallest {
		return nil
	}
	return check(bytes, Limit())
}

func check(bytes, limit int64) error {
	if bytes <= limit-InUse() {
		return nil
	}
	runtime.GC() // what is in use may be garbage
	if used := InUse(); bytes > limit-used {
		const gib = 1 << 30
		return fmt.Errorf("the host lacks memory: %.2f GiB are needed beside the %.2f GiB in use, "+
			"and it allows %.2f GiB", float64(bytes)/gib, float64(used)/gib, float64(limit)/gib)
	}
	return nil
}

// InUse returns the bytes of the heap, with any garbage that has not been collected yet.
func InUse() int64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}
