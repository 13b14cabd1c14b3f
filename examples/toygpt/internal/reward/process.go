package reward

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"
)

const (
	maxLine = 1 << 20

	// exitTime is how long a program has to exit, once its input or its output is closed.
	exitTime = 2 * time.Second
)

// process is a child whose output arrives line by line. It shares our standard error.
type process struct {
	cmd    *exec.Cmd
	input  io.WriteCloser
	output *os.File

	lines   chan string // those that are not blank
	readErr error       // set before lines is closed
	exited  chan struct{}
	killed  bool
}

func startProcess(words []string) (*process, error) {
	// Not StdoutPipe, which Wait closes even if answers are still in it.
	output, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = theirs.Close() }()

	p := &process{cmd: exec.Command(words[0], words[1:]...), output: output, lines: make(chan string, 1), exited: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = theirs, os.Stderr
	p.cmd.Env = append(os.Environ(), "PYTHONUNBUFFERED=1") // or a plain print would never arrive
	p.cmd.SysProcAttr = ownGroup()                         // Ctrl-C must not reach it, since we finish the step
	if p.input, err = p.cmd.StdinPipe(); err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		_ = output.Close()
		return nil, err
	}
	go p.readLines()
	go func() {
		_ = p.cmd.Wait() // ProcessState has the outcome
		close(p.exited)
	}()
	return p, nil
}

func (p *process) readLines() {
	scanner := bufio.NewScanner(p.output)
	scanner.Buffer(nil, maxLine)
	for scanner.Scan() {
		if line := strings.TrimSpace(scanner.Text()); line != "" {
			p.lines <- line
		}
	}
	p.readErr = scanner.Err()
	close(p.lines)
}

func (p *process) awaitExit() (exited bool) {
	select {
	case <-p.exited:
		return true
	case <-time.After(exitTime):
		return false
	}
}

// kill ends the process with any that it has started, and the goroutines that serve it.
func (p *process) kill() {
	if p.killed {
		return
	}
	p.killed = true
	killGroup(p.cmd.Process)
	<-p.exited
	_ = p.output.Close()
	for range p.lines { //nolint:revive // draining lets readLines return
	}
}
