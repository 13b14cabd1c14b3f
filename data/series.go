package data

import (
	"iter"
	"runtime"
)

// each converts the items of a series in turn, up to the first error.
func each[T, U any](items iter.Seq2[T, error], convert func(T) (U, error)) iter.Seq2[U, error] {
	return func(yield func(U, error) bool) {
		for item, err := range items {
			var value U
			if err == nil {
				value, err = convert(item)
			}
			if !yield(value, err) || err != nil {
				return
			}
		}
	}
}

// inParallel is each on all cores. It keeps the order, and holds only a few items for each core.
func inParallel[T, U any](items iter.Seq2[T, error], convert func(T) (U, error)) iter.Seq2[U, error] {
	type result struct {
		value U
		err   error
	}
	return func(yield func(U, error) bool) {
		var pending []chan result
		defer func() {
			for _, done := range pending {
				<-done
			}
		}()
		yieldAllBut := func(count int) bool {
			for len(pending) > count {
				r := <-pending[0]
				pending = pending[1:]
				if !yield(r.value, r.err) || r.err != nil {
					return false
				}
			}
			return true
		}
		for item, err := range items {
			done := make(chan result, 1)
			pending = append(pending, done)
			if err != nil {
				done <- result{err: err}
				break
			}
			go func() {
				value, err := convert(item)
				done <- result{value, err}
			}()
			if !yieldAllBut(2 * runtime.GOMAXPROCS(0)) {
				return
			}
		}
		yieldAllBut(0)
	}
}

func collect[T any](items iter.Seq2[T, error]) (all []T, err error) {
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}
