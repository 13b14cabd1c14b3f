//go:build gpu

package cuda

import "github.com/logitless/logitless/internal/kernel"

// Heads is not implemented yet; a nil kernel.Heads stands in for it.
type pendingHeads struct{ kernel.Heads }
