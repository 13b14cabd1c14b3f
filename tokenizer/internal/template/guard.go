package template

import (
	"fmt"
	"time"

	"github.com/ardanlabs/jinja"
)

// The limits of one rendering. A long chat takes a few milliseconds.
const (
	maxOutput = 64 << 20  // bytes, also of one value
	maxHeld   = 256 << 20 // bytes in all variables together
	maxDepth  = 64        // of macros that call each other, and of values inside values

	// The clock starts after these, so that a process that is suspended during an ordinary chat does not fail.
	freeTurns = 1000
)

var timeLimit = 3 * time.Second

// guard watches one rendering.
type guard struct {
	turns, printed int
	deadline       time.Time
	scopes         []map[string]int // the size of each variable, of the template and of each running macro
	held           int              // their sum
}

func newGuard() *guard { return &guard{scopes: []map[string]int{{}}} }

type function = func(args []Value, named map[string]Value) (Value, error)

func (g *guard) functions() map[string]function {
	return map[string]function{
		"__turn": g.turn, "__enter": g.enter, "__leave": g.leave, "__print": g.print, "__check": g.check,
	}
}

var nothing = jinja.Undefined()

// turn is called in each turn of a loop.
func (g *guard) turn([]Value, map[string]Value) (Value, error) {
	g.turns++
	if g.turns == freeTurns {
		g.deadline = time.Now().Add(timeLimit)
	}
	if g.turns > freeTurns && time.Now().After(g.deadline) {
		return nothing, fmt.Errorf("it did not end within %v", timeLimit)
	}
	return nothing, nil
}

// enter is called at the start of a macro, with its arguments.
func (g *guard) enter(args []Value, _ map[string]Value) (Value, error) {
	if len(g.scopes) > maxDepth {
		return nothing, fmt.Errorf("it does not end: macros call each other more than %d deep", maxDepth)
	}
	g.scopes = append(g.scopes, map[string]int{})
	if err := g.hold("", args); err != nil {
		return nothing, err
	}
	return g.turn(nil, nil)
}

func (g *guard) leave([]Value, map[string]Value) (Value, error) {
	last := len(g.scopes) - 1
	for _, size := range g.scopes[last] {
		g.held -= size
	}
	g.scopes = g.scopes[:last]
	return nothing, nil
}

func (g *guard) print(args []Value, _ map[string]Value) (Value, error) {
	text := str(args[0])
	g.printed += len(text)
	if g.printed > maxOutput {
		return nothing, fmt.Errorf("it writes more than %d bytes", maxOutput)
	}
	return jinja.NewString(text), nil
}

// check is called after an assignment, with the variable's name and value.
func (g *guard) check(args []Value, _ map[string]Value) (Value, error) {
	return nothing, g.hold(args[0].AsString(), args[1:])
}

// hold records the size of a variable. It refuses values that keep growing or that hold themselves.
func (g *guard) hold(name string, values []Value) error {
	room := maxOutput
	if !fit(values, maxDepth, &room) {
		return fmt.Errorf("it builds a value of more than %d bytes or %d levels", maxOutput, maxDepth)
	}
	scope := g.scopes[len(g.scopes)-1]
	size := maxOutput - room
	g.held += size - scope[name]
	scope[name] = size
	if g.held > maxHeld {
		return fmt.Errorf("its variables hold more than %d MiB together", maxHeld>>20)
	}
	return nil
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
