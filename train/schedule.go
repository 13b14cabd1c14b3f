package train

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"time"
)

// Schedule says how long training goes on, and what it keeps.
type Schedule struct {
	Steps int // in the whole run, those before a Resume included

	// Rate gives the rate of a step, counted from 0. If it is nil, a rate that the trainer's
	// Config gives holds throughout, and the default rate rises and falls as suits the [Method].
	Rate func(step int) float64

	// Dir is the folder for checkpoints and logs; "" keeps nothing. One run at a time may
	// use it. Without Resume it must hold no checkpoint. A run never changes a file that no
	// run wrote: if Dir has one under a name that the run needs, the run is refused.
	Dir          string
	Resume       bool // go on from Dir's checkpoint, or start afresh if it has none yet
	SaveEvery    int  // steps between checkpoints; the last step is saved in any case
	SaveBFloat16 bool // as nn.SaveConfig.BFloat16

	// Settings are whatever else must be the same when the run resumes, such as a
	// tokenizer's fingerprint. One that the checkpoint does not record passes.
	// They are saved with the weights, so give a digest in place of a secret.
	Settings map[string]string

	// State, by names of your choice, is what steps change beside the weights.
	// It is saved and restored with them.
	State map[string]State

	// Files are the names of any files that the functions below write into Dir.
	Files []string

	// These are optional. An error ends the run, and is returned.
	OnStart func(step int)                // with the number of steps that are already done
	OnStep  func(Metrics) error           // once the step is logged and, if due, saved
	OnSave  func(history []Metrics) error // after each checkpoint, on rank 0 only
}

func (s Schedule) check() error {
	switch {
	case s.Resume && s.Dir == "":
		return errors.New("Schedule.Resume is set, but there is no Dir to resume from")
	case s.Steps < 1 || s.Steps > math.MaxInt32:
		return fmt.Errorf("Schedule.Steps is %d, want 1 to %d", s.Steps, math.MaxInt32)
	case s.SaveEvery < 0:
		return fmt.Errorf("Schedule.SaveEvery is %d, want at least 0", s.SaveEvery)
	}
	return nil
}

// due reports whether a step, counted from 1, is the last, or one of every so many.
func (s Schedule) due(step, every int) bool { return step == s.Steps || every > 0 && step%every == 0 }

const dateSetting = "the date"

// Date returns the day on which the run began, which is today unless it resumes, and has
// the run record it. Give it to a chat template that writes the date, so that a run which
// resumes on another day gets the same tokens.
func (s *Schedule) Date() (time.Time, error) {
	recorded, err := s.Recorded()
	if err != nil {
		return time.Time{}, err
	}
	day, known := recorded[dateSetting]
	if !known {
		day = time.Now().Format(time.DateOnly)
	}
	settings := map[string]string{}
	maps.Copy(settings, s.Settings)
	settings[dateSetting] = day
	s.Settings = settings
	return time.Parse(time.DateOnly, day)
}
