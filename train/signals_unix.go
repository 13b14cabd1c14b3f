//go:build !windows

package train

import (
	"os"
	"syscall"
)

// mpirun kills its ranks soon after either of the first two, but passes the third on and waits.
var stopSignals = []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGUSR1}
