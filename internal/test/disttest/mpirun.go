package disttest

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// MPIRun runs one test of this test binary on so many ranks, over shared memory
// and loopback only, and fails if the job hangs.
func MPIRun(t *testing.T, ranks int, test string) (output string, err error) {
	self, err := os.Executable()
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	line := append(onLoopback(t), "-n", strconv.Itoa(ranks),
		"--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1",
		"--mca", "mpi_yield_when_idle", "1", // there may be more ranks than cores
		self, "-test.run", "^"+test+"$", "-test.short="+strconv.FormatBool(testing.Short()))
	cmd := exec.CommandContext(ctx, line[0], line[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // so that mpirun ends its ranks
	cmd.WaitDelay = 5 * time.Second
	text, err := cmd.CombinedOutput()
	require.NoError(t, ctx.Err(), "the job hung:\n%s", text)
	return string(text), err
}

// onLoopback returns the start of a command line for an mpirun that stays off the network.
func onLoopback(t *testing.T) []string {
	version, err := exec.Command("mpirun", "--version").Output()
	require.NoError(t, err)
	if bytes.Contains(version, []byte(") 4.")) {
		return []string{"mpirun", "--mca", "oob_tcp_if_include", "lo",
			"--mca", "btl", "self,vader", "--mca", "btl_vader_single_copy_mechanism", "none"}
	}
	// From version 5, mpirun accepts loopback only where there is no other interface,
	// so it gets a network namespace of its own.
	return []string{"unshare", "--map-root-user", "--net",
		"sh", "-c", `PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"`, "sh",
		"mpirun", "--mca", "btl", "self,sm", "--mca", "smsc", "^cma"}
}
