package reward

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/mattn/go-shellwords"
)

const (
	maxLine = 16 << 20

	// exitTime is how long a program has to exit, once its input or its output is closed.
	exitTime = 2 * time.Second

	// drainTime is how long the last lines of a program that has exited may take to arrive.
	drainTime = 500 * time.Millisecond
)

// process is a child whose output arrives line by line. It shares our standard error.
type process struct {
	cmd    *exec.Cmd
	output *os.File

	input   chan []byte // closing it closes the child's input
	lines   chan string // those that are not blank
	readErr error       // set before lines is closed
	exited  chan struct{}
}

func splitWords(command string) ([]string, error) {
	if _, err := exec.LookPath(command); err == nil {
		return []string{command}, nil // whatever characters its name has
	}
	parser := &shellwords.Parser{}
	words, err := parser.Parse(command)
	if err != nil || parser.Position >= 0 || len(words) == 0 {
		return nil, errors.New("want a program and its arguments, with balanced quotes; " +
			"no shell runs it, so put pipes and redirections in a script")
	}
	return words, nil
}

func startProcess(command string) (*process, error) {
	words, err := splitWords(command)
	if err != nil {
		return nil, err
	}
	// Not StdoutPipe, which Wait closes even if answers are still in it.
	output, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = theirs.Close() }()

	cmd := exec.Command(words[0], words[1:]...)
	cmd.Stdout = theirs
	cmd.Stderr = os.Stderr
	cmd.Env = append(os.Environ(), "PYTHONUNBUFFERED=1") // or a plain print would never arrive
	cmd.SysProcAttr = ownGroup()                         // Ctrl-C must not reach it, since we finish the step
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		_ = output.Close()
		return nil, fmt.Errorf("the first word of its command cannot be run: %w", rootCause(err))
	}

	p := &process{
		cmd:    cmd,
		output: output,
		input:  make(chan []byte),
		lines:  make(chan string),
		exited: make(chan struct{}),
	}
	go p.writeTo(input)
	go p.readLines()
	go func() {
		_ = cmd.Wait() // ProcessState has the outcome
		close(p.exited)
	}()
	return p, nil
}

// rootCause drops the errors that quote the first word, which is a secret in "KEY=secret judge".
func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

func (p *process) writeTo(input io.WriteCloser) {
	for data := range p.input {
		_, _ = input.Write(data) // a failure shows as a missing answer
	}
	_ = input.Close()
}

func (p *process) readLines() {
	scanner := bufio.NewScanner(p.output)
	scanner.Buffer(nil, maxLine)
	for scanner.Scan() {
		if line := strings.TrimSpace(strings.TrimPrefix(scanner.Text(), "\uFEFF")); line != "" {
			p.lines <- line
		}
	}
	p.readErr = scanner.Err()
	close(p.lines)
}

// whySilent explains why lines is closed.
func (p *process) whySilent() error {
	if errors.Is(p.readErr, bufio.ErrTooLong) {
		return fmt.Errorf("it answered with a line of more than %d bytes", maxLine)
	}
	if !p.awaitExit() {
		return errors.New("it closed its output without an answer")
	}
	return p.exitError()
}

func (p *process) exitError() error {
	return fmt.Errorf("it exited without an answer (%v)", p.cmd.ProcessState)
}

func (p *process) awaitExit() (exited bool) {
	select {
	case <-p.exited:
		return true
	case <-time.After(exitTime):
		return false
	}
}

// end closes the child's input, and kills it, with any that it has started, once it has had time to exit.
// It returns the first line that nobody has read.
func (p *process) end() (unread string) {
	close(p.input)
	p.awaitExit()
	killGroup(p.cmd.Process)
	<-p.exited

	// A descendant that has left the group may still hold the pipe.
	defer time.AfterFunc(drainTime, func() { _ = p.output.Close() }).Stop()
	unread = <-p.lines
	_ = p.output.Close()
	for range p.lines { //nolint:revive // draining lets readLines return
	}
	return unread
}
