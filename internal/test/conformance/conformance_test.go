package conformance

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/oracle"
)

// faulty is the oracle with one deliberate fault.
type faulty struct {
	*oracle.Backend
	fault string
}

func (f faulty) Score(job *kernel.ScoreJob) error {
	wrong := *job
	switch f.fault {
	case "reads padding":
		wrong.Vocab = wrong.V
	case "writes to an input":
		defer clear(job.X.Bytes())
	case "scores a lone row apart":
		if len(job.Live) == 1 {
			wrong.Scale *= 1 + 1e-9
		}
	case "ignores the workspace":
		wrong.Workspace = 0
	}
	return f.Backend.Score(&wrong)
}

func (f faulty) Train(job *kernel.TrainJob) error {
	wrong := *job
	if f.fault == "leaves an output unwritten" {
		wrong.Grads.DBias = kernel.Buffer{}
	}
	return f.Backend.Train(&wrong)
}

func (f faulty) Select(job *kernel.SelectJob) error {
	wrong := *job
	switch f.fault {
	case "ignores FirstID":
		wrong.FirstID = 0
	case "keeps a token too many":
		wrong.TopK++
	case "ignores pivots":
		wrong.Pivots = nil
	}
	return f.Backend.Select(&wrong)
}

func (f faulty) Attention(job kernel.AttentionJob) error {
	if f.fault == "forgets prefixes" {
		job.Segments = slices.Clone(job.Segments)
		for i := range job.Segments {
			job.Segments[i].PrefixLen = 0
		}
	}
	return f.Backend.Attention(job)
}

func (f faulty) Map(job kernel.MapJob) error {
	if f.fault == "writes between rows" {
		clear(job.Y.Bytes())
	}
	return f.Backend.Map(job)
}

func (f faulty) Norm(job kernel.NormJob) error {
	if f.fault == "treats a lone row apart" && job.X.Rows == 1 {
		job.Eps *= 1.1
	}
	return f.Backend.Norm(job)
}

func (f faulty) CachedAttention(job kernel.CachedAttentionJob) error {
	if f.fault == "decodes apart" && job.Q.Rows == len(job.Spans) {
		if err := f.Backend.Map(kernel.MapJob{Func: kernel.Scale, Factor: 1.01, Y: job.Q, X: job.Q}); err != nil {
			return err
		}
	}
	return f.Backend.CachedAttention(job)
}

const faultVariable = "CONFORMANCE_FAULT"

// The oracle passes with its results rounded to bfloat16. This tests the suite and no back end.
func TestOracle(t *testing.T) {
	if !testing.Short() && os.Getenv("LOGITLESS_LONG") == "" {
		t.Skip("TestFaultsAreCaught runs the short cases; set LOGITLESS_LONG=1 for all")
	}
	b := faulty{oracle.NewBFloat16(), os.Getenv(faultVariable)}
	t.Run("Memory", func(t *testing.T) { Memory(t, b) })
	t.Run("Heads", func(t *testing.T) { Heads(t, b) })
	t.Run("Layers", func(t *testing.T) { Layers(t, b) })
	t.Run("Invariance", func(t *testing.T) { Invariance(t, b) })
	t.Run("HeadInvariance", func(t *testing.T) { HeadInvariance(t, b) })
}

// A suite reports by failing its test, so each of these runs in a process of its own.
func TestFaultsAreCaught(t *testing.T) {
	if testing.Short() {
		t.Skip("starts the test binary again, which an emulator cannot")
	}
	run := func(fault, test string) (string, error) {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.short", "-test.run", "TestOracle/"+test)
		cmd.Env = append(os.Environ(), faultVariable+"="+fault)
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	output, err := run("", "")
	assert.NoError(t, err, "without a fault:\n%s", output)

	for _, c := range []struct{ fault, test, report string }{
		{"reads padding", "Heads/bfloat16/Score/padded", "nan sum: [0,0] got 1, want 0"},
		{"writes to an input", "Heads/bfloat16/Score/plain", "X[0] was overwritten with 0"},
		{"ignores the workspace", "Heads/bfloat16/Workspace", "workspace too small"},
		{"leaves an output unwritten", "Heads/bfloat16/Train/bias", "DBias: [0,0] got NaN"},
		{"ignores FirstID", "Heads/bfloat16/Select/random/all_at_once", "with a score of"},
		{"keeps a token too many", "Heads/bfloat16/Select/ties/all_at_once", "log-sum-exp"},
		{"ignores pivots", "Heads/bfloat16/Select/ties/pivots", "Rank: live row 0"},
		{"forgets prefixes", "Layers/bfloat16/^Attention/D16", "Out: ["},
		{"writes between rows", "Layers/bfloat16/Map/ReLU", "was overwritten with 0"},
		{"treats a lone row apart", "Invariance/bfloat16/Norm", "a batch of 1"},
		{"scores a lone row apart", "HeadInvariance/bfloat16/plain", "from Score, for 1 rows"},
		{"decodes apart", "Invariance/bfloat16/Attention/D16", "decoded"},
	} {
		output, err := run(c.fault, c.test)
		assert.Error(t, err, c.fault)
		assert.Contains(t, output, c.report, c.fault)
	}
}
