// Toygpt trains a language model, a new one or a published one: on text, on answers, and by reinforcement
// learning with GRPO or CISPO. Without arguments it runs a built-in task from start to end.
//
// It holds flags, display and plots, and leaves the rest to the public packages. docs/toygpt.md is its manual.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
)

var errInterrupted = errors.New("interrupted")

// interruptedStatus is the shells' exit status for Ctrl-C.
const interruptedStatus = 130

func main() {
	err := run(context.Background(), os.Args[1:], os.Stdout, os.Stderr)
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "toygpt:", err)
	switch {
	case errors.Is(err, errInterrupted), errors.Is(err, context.Canceled):
		os.Exit(interruptedStatus)
	case errors.Is(err, errUsage):
		os.Exit(2)
	}
	os.Exit(1)
}

var commands = map[string]func(*invocation) error{
	"":           demoCommand,
	"pretrain":   pretrainCommand,
	"sft":        sftCommand,
	"rl":         rlCommand,
	"eval":       evalCommand,
	"chat":       chatCommand,
	"vocabulary": vocabularyCommand,
	"sample":     sampleCommand,
	"score":      scoreCommand,
	"tokenize":   tokenizeCommand,
	"merge":      mergeCommand,
	"plot":       plotCommand,
}

// run is the whole program. Results go to stdout and progress to stderr. The end of ctx stops training like Ctrl-C.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	name := ""
	if len(args) > 0 && !strings.HasPrefix(args[0], "-") {
		name, args = args[0], args[1:]
	}
	command := commands[name]
	if command == nil {
		return fmt.Errorf("%w: there is no command %q, only %s; see toygpt -h", errUsage, name, names(commands))
	}
	in := newInvocation(ctx, name, args, stdout, stderr)
	err := in.asRank(name, command)
	if errors.Is(err, flag.ErrHelp) {
		return nil
	}
	return errors.Join(err, in.device.Close())
}
