package reward

import (
	"errors"
	"fmt"
	"time"

	"github.com/logitless/logitless/rl"
)

// Config names all that judges a model's completions.
type Config struct {
	// List is that of [Parse]. It may give a weight to a program, by the program's name.
	List string

	// Commands start reward programs, which are named command, command2, and so on.
	Commands []string

	// Environment, if set, starts the program that answers each turn, whose reward is named environment.
	Environment string

	Timeout time.Duration // for each program's answers; 0 means DefaultTimeout
}

// Digest identifies the programs without giving their commands away, for a run's recorded settings.
func (c Config) Digest() string { return Digest(fmt.Sprintf("%q %q", c.Commands, c.Environment)) }

// Set is the rewards of a Config, while its programs run.
type Set struct {
	Rewards  []rl.Reward
	Episodes rl.Episodes // for rl.Config; nil without an environment

	// CheckAnswer is [Check] for the built-in rewards. It is nil if there are none, so that tasks need no answers.
	CheckAnswer func(answer string) error

	programs []*Program
}

// Open starts the programs of c. The caller must call Close.
func Open(c Config) (*Set, error) {
	s := &Set{}
	if err := s.open(c); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Set) open(c Config) (err error) {
	var others []rl.Reward
	for i, command := range c.Commands {
		name := "command"
		if i > 0 {
			name += fmt.Sprint(i + 1)
		}
		p, err := s.start(name, command, c.Timeout)
		if err != nil {
			return err
		}
		others = append(others, p.Reward())
	}
	if c.Environment != "" {
		own := rl.EnvironmentReward()
		p, err := s.start(own.Name, c.Environment, c.Timeout)
		if err != nil {
			return err
		}
		s.Episodes = p.Episodes()
		others = append(others, own)
	}
	s.Rewards, err = Parse(c.List, others...)
	if len(s.Rewards) > len(others) {
		s.CheckAnswer = func(answer string) error { return Check(answer, s.Rewards...) }
	}
	return err
}

func (s *Set) start(name, command string, timeout time.Duration) (*Program, error) {
	p, err := Start(name, command, timeout)
	if err == nil {
		s.programs = append(s.programs, p)
	}
	return p, err
}

// Close is [Program.Close] for each program.
func (s *Set) Close() (err error) {
	for _, p := range s.programs {
		err = errors.Join(err, p.Close())
	}
	return err
}

// Kill is [Program.Kill] for each program.
func (s *Set) Kill() {
	for _, p := range s.programs {
		p.Kill()
	}
}
