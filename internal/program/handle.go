package program

// Handle hides a pointer from the users of package layer, whose Value and Param
// convert to it and back.
type Handle[T any] struct{ pointer *T }

// HandleOf returns a Handle for p.
func HandleOf[T any](p *T) Handle[T] { return Handle[T]{p} }

// Get returns what h refers to, which is nil for the zero Handle.
func (h Handle[T]) Get() *T { return h.pointer }
