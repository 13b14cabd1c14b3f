package disttest

import (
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
	cmd := exec.CommandContext(ctx, "mpirun", "-n", strconv.Itoa(ranks),
		"--allow-run-as-root", "--oversubscribe", "--bind-to", "none",
		"--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "btl_vader_single_copy_mechanism", "none",
		"--mca", "oob_tcp_if_include", "lo",
		self, "-test.run", "^"+test+"$")
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // so that mpirun ends its ranks
	cmd.WaitDelay = 5 * time.Second
	text, err := cmd.CombinedOutput()
	require.NoError(t, ctx.Err(), "the job hung:\n%s", text)
	return string(text), err
}
