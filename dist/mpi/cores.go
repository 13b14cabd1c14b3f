package mpi

import (
	"bytes"
	"crypto/sha256"
	"os"
	"regexp"
	"runtime"
	"slices"
)

// shareCores lowers GOMAXPROCS to this rank's share of the cores that it has in common with
// others, unless the environment sets it. Threads beyond the cores would hold up every rank.
func (g *Group) shareCores() error {
	own := coresDigest()
	all := make([]byte, len(own)*g.size)
	if err := g.AllGather(all, own); err != nil {
		return err
	}
	sharers := 0
	for other := range slices.Chunk(all, len(own)) {
		if bytes.Equal(other, own) {
			sharers++
		}
	}
	share := max(runtime.NumCPU()/sharers, 1)
	if os.Getenv("GOMAXPROCS") == "" && share < runtime.GOMAXPROCS(0) {
		runtime.GOMAXPROCS(share)
	}
	return nil
}

// coresDigest is equal for processes that may run on the same cores of one machine.
func coresDigest() []byte {
	machine, _ := os.Hostname()                   // without a name, all machines count as one
	status, _ := os.ReadFile("/proc/self/status") // only Linux binds ranks to cores
	cores := regexp.MustCompile(`Cpus_allowed:.*`).Find(status)
	digest := sha256.Sum256(append(cores, machine...))
	return digest[:]
}
