package template

import (
	"fmt"
	"time"

	"github.com/ardanlabs/jinja"
)

// The limits of one rendering. A long chat takes a few milliseconds.
const (
	maxOutput = 64 << 20 // bytes, also of one value
	maxDepth  = 64       // of macros that call each other, and of values inside values
	freeTurns = 1000     // the clock starts after these, so that a process that is suspended during an ordinary chat does not fail
)

var timeLimit = 3 * time.Second

// guard watches one rendering.
type guard struct {
	turns, depth, printed int
	deadline              time.Time
}

type function = func(args []Value, named map[string]Value) (Value, error)

func (g *guard) functions() map[string]function {
	return map[string]function{"__turn": g.turn, "__enter": g.enter, "__leave": g.leave, "__print": g.print, "__check": check}
}

var nothing = jinja.Undefined()

// turn is called in each turn of a loop.
func (g *guard) turn([]Value, map[string]Value) (Value, error) {
	if g.turns++; g.turns == freeTurns {
		g.deadline = time.Now().Add(timeLimit)
	}
	if g.turns > freeTurns && time.Now().After(g.deadline) {
		return nothing, fmt.Errorf("it did not end within %v", timeLimit)
	}
	return nothing, nil
}

// enter is called at the start of a macro, with its arguments.
func (g *guard) enter(args []Value, _ map[string]Value) (Value, error) {
	if g.depth++; g.depth > maxDepth {
		return nothing, fmt.Errorf("it does not end: macros call each other more than %d deep", maxDepth)
	}
	if _, err := check(args, nil); err != nil {
		return nothing, err
	}
	return g.turn(nil, nil)
}

func (g *guard) leave([]Value, map[string]Value) (Value, error) {
	g.depth--
	return nothing, nil
}

func (g *guard) print(args []Value, _ map[string]Value) (Value, error) {
	text := str(args[0])
	if g.printed += len(text); g.printed > maxOutput {
		return nothing, fmt.Errorf("it writes more than %d bytes", maxOutput)
	}
	return jinja.NewString(text), nil
}

// check refuses values that keep growing or that hold themselves.
func check(values []Value, _ map[string]Value) (Value, error) {
	if room := maxOutput; !fit(values, maxDepth, &room) {
		return nothing, fmt.Errorf("it builds a value of more than %d bytes or %d levels", maxOutput, maxDepth)
	}
	return nothing, nil
}

// fit takes the size of values from room, and reports whether room and depth suffice.
func fit(values []Value, depth int, room *int) bool {
	const bytesPerValue = 32
	for _, v := range values {
		*room -= bytesPerValue
		if v.IsString() {
			*room -= len(v.AsString())
		}
		if *room < 0 || depth == 0 || !fit(members(v), depth-1, room) {
			return false
		}
	}
	return true
}
