package kernel

import "math"

// Decoding is what lets generation queue a position before it has seen the tokens
// of the one before. Those wait on the device, in a Float32 buffer whose elements
// hold the bits of their ids.
type Decoding interface {
	// Record returns a function that does what f does, on what f's buffers and
	// slices hold by then. f calls GatherDrawn, and the forward methods of Layers
	// without AnyOrder. It writes to no weights (B, Down, Up, Weight, Bias) or Angles, and gives each
	// job with spans a Cache or States of its own and spans of one row, which may repeat a
	// row exactly. Record itself may call f, and runs none of its work.
	Record(f func(Backend) error) (replay func() error, err error)

	// Draw is Select for a job with Draws and no lists. It also sets element i of
	// drawn to the token of live row i. The job's outputs are filled by wait, which
	// must be called once, and until then the job must not change.
	Draw(job *SelectJob, drawn Buffer) (wait func() error, err error)

	// GatherDrawn is GatherRows for the tokens that are the given elements of drawn.
	// A row whose Selection was NaN has any token, and gets any values.
	GatherDrawn(dst, src, drawn Buffer, elements []int32, width int) error
}

// DecodingOf returns b's own Decoding, or else one that does all its work at once.
func DecodingOf(b Backend) Decoding {
	if own, ok := b.(Decoding); ok {
		return own
	}
	return immediate{b}
}

type immediate struct{ backend Backend }

func (im immediate) Record(f func(Backend) error) (func() error, error) {
	return func() error { return f(im.backend) }, nil
}

func (im immediate) Draw(job *SelectJob, drawn Buffer) (func() error, error) {
	if err := im.backend.Select(job); err != nil {
		return nil, err
	}
	ids := make([]float32, len(job.Selections))
	for i, s := range job.Selections {
		if s.Sum > 0 {
			ids[i] = math.Float32frombits(uint32(s.Drawn.ID))
		}
	}
	return func() error { return nil }, im.backend.Copy(drawn.Slice(0, len(ids)), Host(ids))
}

func (im immediate) GatherDrawn(dst, src, drawn Buffer, elements []int32, width int) error {
	ids := make([]float32, drawn.Len)
	rows := make([]int32, len(elements))
	if err := im.backend.Copy(Host(ids), drawn); err != nil {
		return err
	}
	for i, element := range elements {
		rows[i] = int32(math.Float32bits(ids[element]))
	}
	return im.backend.GatherRows(dst, src, rows, width)
}
