package kernel

// Allocator takes buffers from a Memory until one fails, and remembers them.
type Allocator struct {
	Memory Memory
	taken  []Buffer
	err    error
}

// Take returns n elements, which are absent for 0 or after a failure.
func (a *Allocator) Take(t DType, n int) (b Buffer) {
	if a.err != nil || n == 0 {
		return Buffer{Type: t}
	}
	b, a.err = a.Memory.Alloc(t, n)
	if a.err == nil {
		a.taken = append(a.taken, b)
	}
	return b
}

// Done returns the first failure, after which a full device has its memory back.
func (a *Allocator) Done() error {
	err := a.err
	if err != nil {
		a.Release()
	}
	return err
}

// Release frees every buffer.
func (a *Allocator) Release() {
	for _, b := range a.taken {
		a.Memory.Free(b)
	}
	a.taken, a.err = nil, nil
}
