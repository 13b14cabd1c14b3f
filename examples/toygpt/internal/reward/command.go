package reward

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"strings"
	"time"

	"github.com/mattn/go-shellwords"
)

// Request asks a [Command] for the reward of a completion.
type Request struct {
	Task       map[string]json.RawMessage // the task's own fields
	Completion string
	Truncated  bool
}

// MarshalJSON gives one flat object.
func (r Request) MarshalJSON() ([]byte, error) {
	object := map[string]any{}
	for name, value := range r.Task {
		object[name] = value
	}
	object["completion"], object["truncated"] = r.Completion, r.Truncated
	return json.Marshal(object)
}

// Command is a program that stays running, reads one JSON object a line, and
// answers each with a line {"reward": number or null}.
type Command struct {
	name    string
	timeout time.Duration
	*process
}

// Start runs a command line, without a shell. The program may take timeout for each answer.
func Start(line string, timeout time.Duration) (*Command, error) {
	c := &Command{name: line, timeout: timeout}
	words, err := splitWords(line)
	if err == nil {
		c.process, err = startProcess(words)
	}
	if err != nil {
		return nil, c.named(err)
	}
	return c, nil
}

func splitWords(line string) ([]string, error) {
	if _, err := exec.LookPath(line); err == nil {
		return []string{line}, nil // whatever characters its name has
	}
	parser := &shellwords.Parser{}
	words, err := parser.Parse(line)
	if err != nil || parser.Position >= 0 || len(words) == 0 {
		return nil, errors.New("want a program and its arguments, with balanced quotes; no shell runs it, so put pipes and redirections in a script")
	}
	return words, nil
}

func (c *Command) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the reward command %q: %w", c.name, err)
}

// Score returns a reward for each request, which is NaN where the program answers null.
// After an error the program has been ended.
func (c *Command) Score(ctx context.Context, requests []Request) ([]float64, error) {
	rewards, err := c.exchange(ctx, requests)
	if err != nil {
		c.kill()
	}
	return rewards, c.named(err)
}

func (c *Command) exchange(ctx context.Context, requests []Request) ([]float64, error) {
	if err := c.checkSilent(); err != nil {
		return nil, err
	}
	// Sending and receiving overlap, or both sides could wait on a full pipe.
	var sent []byte
	for _, r := range requests {
		line, err := json.Marshal(r)
		if err != nil {
			return nil, err
		}
		sent = append(append(sent, line...), '\n')
	}
	go func() { _, _ = c.input.Write(sent) }() // a failure shows as a missing answer

	rewards := make([]float64, len(requests))
	for i, r := range requests {
		var err error
		if rewards[i], err = c.receive(ctx); err != nil {
			return nil, fmt.Errorf("for the completion %.40q, %w", r.Completion, err)
		}
	}
	return rewards, c.checkSilent()
}

func (c *Command) receive(ctx context.Context) (float64, error) {
	select {
	case line, open := <-c.lines:
		if !open {
			return 0, c.whyEnded()
		}
		return parseAnswer(line)
	case <-time.After(c.timeout):
		return 0, fmt.Errorf("it gave no answer within %v: it must flush each line, and a slow one needs a longer -reward-timeout", c.timeout)
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func (c *Command) whyEnded() error {
	if errors.Is(c.readErr, bufio.ErrTooLong) {
		return fmt.Errorf("it answered with a line of more than %d bytes", maxLine)
	}
	if !c.awaitExit() {
		return errors.New("it closed its output without an answer")
	}
	return fmt.Errorf("it exited without an answer (%v)", c.cmd.ProcessState)
}

// checkSilent finds an answer too many, which would give every later completion the reward of another.
func (c *Command) checkSilent() error {
	select {
	case line, open := <-c.lines:
		if open {
			return fmt.Errorf("it wrote %.80q unasked: want one line for each request, and anything else on standard error", line)
		}
	default:
	}
	return nil
}

func parseAnswer(line string) (float64, error) {
	var answer map[string]json.RawMessage
	reward := math.NaN() // which null leaves as it is
	if json.Unmarshal([]byte(strings.TrimPrefix(line, "\uFEFF")), &answer) != nil || json.Unmarshal(answer["reward"], &reward) != nil {
		return 0, fmt.Errorf(`it answered %.200q, want {"reward": number or null}`, line)
	}
	return reward, nil
}

// Close ends the program's input, and kills the program if it does not then exit.
func (c *Command) Close() error {
	if c.killed {
		return nil
	}
	defer c.kill()
	_ = c.input.Close()
	c.awaitExit()
	return c.named(c.checkSilent())
}

// Abort kills the program without waiting. Any goroutine may call it.
func (c *Command) Abort() { killGroup(c.cmd.Process) }
