package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/ops"
)

var errUsage = errors.New("bad usage")

// many bounds the counts that have no natural bound.
const many = 1 << 30

// invocation is one run of a command: its flags, its streams and its device.
type invocation struct {
	ctx            context.Context
	args           []string
	stdout, stderr io.Writer

	flags   *flag.FlagSet
	then    []func() error  // what parse does once the flags are set
	adopted map[string]bool // flags that have their value from a resumed run

	device ops.Device
	ranks  dist.Group // the processes that train together

	abort func() // ends what must not outlive a process that exits at once
}

func newInvocation(ctx context.Context, command string, args []string, stdout, stderr io.Writer) *invocation {
	return &invocation{
		ctx: ctx, args: args, stdout: stdout, stderr: stderr, ranks: dist.Alone(), adopted: map[string]bool{},
		abort: func() {},
		flags: flag.NewFlagSet(strings.TrimSpace("toygpt "+command), flag.ContinueOnError),
	}
}

// parse sets the flags, and returns the least to most other arguments among them. -h prints help above the flags.
func (in *invocation) parse(help string, least, most int) (rest []string, err error) {
	in.flags.SetOutput(io.Discard)
	for err = in.flags.Parse(in.args); err == nil && in.flags.NArg() > 0; err = in.flags.Parse(in.flags.Args()[1:]) {
		rest = append(rest, in.flags.Arg(0))
	}
	switch {
	case errors.Is(err, flag.ErrHelp):
		in.printf("%s\n\nFlags:\n", help)
		in.flags.SetOutput(in.stdout)
		in.flags.PrintDefaults()
		return nil, err
	case err != nil:
		return nil, in.usage("%v", err)
	case len(rest) < least:
		return nil, in.usage("a file is missing from the command line")
	case len(rest) > most:
		return nil, in.usage("of the arguments %q, %q is one too many", rest, rest[most])
	}
	for _, do := range in.then {
		if err := do(); err != nil {
			return nil, err
		}
	}
	return rest, nil
}

func (in *invocation) usage(format string, args ...any) error {
	return fmt.Errorf("%w: %s; see %s -h", errUsage, fmt.Sprintf(format, args...), in.flags.Name())
}

// printf writes a result, and logf a remark. Neither is worth stopping a run for.
func (in *invocation) printf(format string, args ...any) {
	_, _ = fmt.Fprintf(in.stdout, format, args...)
}
func (in *invocation) logf(format string, args ...any) {
	_, _ = fmt.Fprintf(in.stderr, format, args...)
}

func (in *invocation) warn(message string) { in.logf("warning: %s\n", message) }

// writeLine writes a result as a line of JSON.
func writeLine[T any](w io.Writer, result T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}

// check refuses a flag for which ok, called after parsing, is false.
func (in *invocation) check(name, want string, ok func() bool) {
	in.then = append(in.then, func() error {
		if ok() {
			return nil
		}
		if value := in.value(name); value != "" {
			return in.usage("-%s is %q, want %s", name, value, want)
		}
		return in.usage("-%s: want %s", name, want)
	})
}

// count declares a flag for a whole number, whose default is *p.
func (in *invocation) count(p *int, name string, least, most int, usage string) {
	in.flags.IntVar(p, name, *p, usage)
	in.check(name, fmt.Sprintf("%d to %d", least, most), func() bool { return least <= *p && *p <= most })
}

// amount declares a flag for a number that is not negative, whose default is *p.
func (in *invocation) amount(p *float64, name, usage string) {
	in.flags.Float64Var(p, name, *p, usage)
	in.check(name, "a finite number of at least 0", func() bool { return 0 <= *p && *p < math.MaxFloat32 })
}

// list declares a flag that may be repeated.
func (in *invocation) list(p *[]string, name, usage string) {
	in.flags.Func(name, usage, func(value string) error {
		*p = append(*p, value)
		return nil
	})
}

// choose declares a flag that sets *p to one of the options.
func choose[T any](in *invocation, p *T, name, preset string, options map[string]T, usage string) {
	key := in.flags.String(name, preset, usage+": "+names(options))
	in.check(name, "one of "+names(options), func() (ok bool) {
		*p, ok = options[*key]
		return ok
	})
}

func names[T any](options map[string]T) string {
	return strings.TrimPrefix(strings.Join(slices.Sorted(maps.Keys(options)), ", "), ", ")
}

// given reports whether a flag is on the command line.
func (in *invocation) given(name string) (given bool) {
	in.flags.Visit(func(f *flag.Flag) { given = given || f.Name == name })
	return given
}

func (in *invocation) value(name string) string { return in.flags.Lookup(name).Value.String() }

// needs refuses the flags among names that are given although ok is false.
func (in *invocation) needs(want string, ok func() bool, names ...string) {
	for _, name := range names {
		in.check(name, want, func() bool { return !in.given(name) || ok() })
	}
}

// require refuses a command line that leaves a flag empty.
func (in *invocation) require(names ...string) {
	in.then = append(in.then, func() error {
		if i := slices.IndexFunc(names, func(name string) bool { return in.value(name) == "" }); i >= 0 {
			return in.usage("-%s is missing", names[i])
		}
		return nil
	})
}
