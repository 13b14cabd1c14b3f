package dist

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

var errNoGroup = errors.New("the group is nil")

// Agree returns an error on every rank if any rank passes one: its own, or else
// that of the first rank with one. Use it after a step that can fail on one rank
// alone, such as writing a file.
func Agree(g Group, err error) error {
	if g == nil {
		return errNoGroup
	}
	var failed byte
	var message string
	if err != nil {
		failed = 1
		message = err.Error()
	}
	all := make([]byte, g.Size())
	if err := g.AllGather(all, []byte{failed}); err != nil {
		return err
	}
	first := slices.Index(all, 1)
	if first < 0 {
		return nil
	}
	messages, gatherErr := gatherText(g, message)
	switch {
	case err != nil:
		return err
	case gatherErr != nil:
		return gatherErr
	}
	return fmt.Errorf("rank %d failed: %s", first, messages[first])
}

// gatherText returns the start of every rank's text.
func gatherText(g Group, text string) (texts []string, err error) {
	const most = 512
	own := make([]byte, most)
	all := make([]byte, most*g.Size())
	copy(own, text)
	if err := g.AllGather(all, own); err != nil {
		return nil, err
	}
	for part := range slices.Chunk(all, most) {
		texts = append(texts, string(bytes.TrimRight(part, "\x00")))
	}
	return texts, nil
}

// gather returns every rank's values, in order of rank, once all have agreed that
// none has failed to compute them.
func gather(g Group, values []float64, err error) ([][]float64, error) {
	if err := Agree(g, err); err != nil {
		return nil, err
	}
	all := make([]float64, len(values)*g.Size())
	if err := g.AllGather(kernel.Host(all).Bytes(), kernel.Host(values).Bytes()); err != nil {
		return nil, err
	}
	return slices.Collect(slices.Chunk(all, max(len(values), 1))), nil
}
